"""The copies that subscriptions take in place of a frame."""

from collections.abc import Iterable

from edgesift.gateway.pipeline.decoding import reduced_copy
from edgesift.gateway.pipeline.types import Frame, Match


def lacks_copies(frame: Frame, matches: Iterable[Match]) -> bool:
    return any(match.copy and match.copy not in frame.copies for match in matches)


def add_copies(frame: Frame, matches: Iterable[Match]) -> None:
    for match in matches:
        if (side := match.copy) and side not in frame.copies:
            frame.copies[side] = reduced_copy(frame.data, side)
