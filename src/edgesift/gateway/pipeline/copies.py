"""The copies that subscriptions take in place of a frame: reduced, cut to the subject, or both."""

import math
import zlib
from collections.abc import Iterable
from contextlib import suppress

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.pipeline.decoding import cropped_copy, read_header, reduced_copy
from edgesift.gateway.pipeline.types import Copy, Frame, Match, Subject
from edgesift.images.decode.pixels import upright_size
from edgesift.preprocessing import WHOLE


def lacks_copies(frame: Frame, matches: Iterable[Match]) -> bool:
    return any(any(match.cut) and match.cut not in frame.copies for match in matches)


def add_copies(frame: Frame, matches: Iterable[Match]) -> None:
    for match in matches:
        side, subject = match.cut
        if (side or subject) and match.cut not in frame.copies:
            cropped = _cropped(frame.data, subject, side) if subject else None
            frame.copies[match.cut] = cropped or (_reduced(frame.data, side) if side else None)


def _reduced(image: bytes, side: int) -> Copy | None:
    data = reduced_copy(image, side)
    return Copy(str(side), data) if data else None


def _cropped(image: bytes, subject: Subject, side: int | None) -> Copy | None:
    """None if it would save nothing, or the frame is too large to be decoded whole."""
    width, height = size = upright_size(read_header(image).opened)
    # By way of the whole input, so that the margin may reach beyond a region.
    seen = subject.settings.in_picture(WHOLE, size)
    left, right = (seen[0] + edge * (seen[2] - seen[0]) for edge in subject.box[::2])
    top, bottom = (seen[1] + edge * (seen[3] - seen[1]) for edge in subject.box[1::2])
    box = (
        max(0, math.floor(left * width)),
        max(0, math.floor(top * height)),
        min(width, math.ceil(right * width)),
        min(height, math.ceil(bottom * height)),
    )
    with suppress(GatewayError):
        if box != (0, 0, *size) and len(data := cropped_copy(image, box, side)) < len(image):
            shares = box[0] / width, box[1] / height, box[2] / width, box[3] / height
            return Copy(f"crop{zlib.crc32(repr((box, side)).encode()):08x}", data, shares)
    return None
