"""Each source's steady class, for the subscriptions that ask for a state."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from edgesift.gateway.api.limits import MAX_STATES
from edgesift.gateway.api.schemas import UNKNOWN
from edgesift.gateway.pipeline.types import Frame, Match, Subscription

AWAY_SECONDS = 600
"""By default, of a source that is no camera. A camera's own connection tells."""
UNSETTLED_AFTER = 8
"""A state is unknown once this many times `state_frames` have gone by without it, and no other has held."""
LATE_SECONDS = 60
"""A frame that was captured up to this long before a change came late. If longer, the clock was set back."""


class State(NamedTuple):
    value: str | None
    """None before the first."""
    is_available: bool


@dataclass(slots=True)
class _Track:
    stored: str | None = None
    changed_at: float = -math.inf
    """The capture time of the frame that went with it."""
    announced: str | None = None
    """It is ahead of `stored` while a change is on its way to the disk."""
    latest: str | None = None
    run: int = 0
    """How many frames in a row have shown `latest`."""
    against: int = 0
    """How many in a row have shown anything but `announced`."""
    frame_id: str = ""
    via: str = ""
    """The source that brings its frames, which may be a broker with many cameras."""
    confirmed_until: float = -math.inf


class States:
    def __init__(self) -> None:
        self._tracks: dict[int, OrderedDict[str, _Track]] = defaultdict(OrderedDict)

    def restore(self, rows: Iterable[tuple[int, str, str]]) -> None:
        """From each subscription's key, source and state. None is available before a frame confirms it."""
        for key, source, state in rows:
            track = self._track(key, source)
            track.stored = track.announced = state

    def observe(self, frame: Frame, reading: Match, via: str, is_camera: bool, now: float) -> bool:
        """Whether the frame makes a change, whose state `reading` then has. If so, `settle` must follow."""
        rule, track = reading.subscription.rule, self._track(reading.subscription.key, frame.source)
        if 0 < track.changed_at - frame.captured <= LATE_SECONDS:
            return False
        if frame.id != track.frame_id:
            track.run = track.run + 1 if reading.state == track.latest else 1
            track.against = 0 if reading.state == track.announced else track.against + 1
        track.latest, track.frame_id, track.via = reading.state, frame.id, via
        frames = rule.state_frames or 1
        if track.run < frames and track.against >= UNSETTLED_AFTER * frames:
            reading.state = reading.matched = UNKNOWN
        elif track.run < frames and reading.state != track.announced:
            if now < track.confirmed_until:
                track.confirmed_until = now + _away_seconds(reading.subscription, is_camera)
            return False
        if reading.state == track.announced:
            if track.announced == track.stored:
                track.confirmed_until = now + _away_seconds(reading.subscription, is_camera)
            return False
        track.announced = reading.state
        return True

    def settle(self, frame: Frame, change: Match, is_stored: bool, is_camera: bool, now: float) -> None:
        """A change that was not stored is made again by the next frame that shows it."""
        track = self._track(change.subscription.key, frame.source)
        if is_stored:
            track.stored, track.changed_at, track.against = change.state, frame.captured, 0
            track.confirmed_until = now + _away_seconds(change.subscription, is_camera)
        elif track.announced == change.state:
            track.announced = track.stored

    def retract(self, frame: Frame, readings: Iterable[Match]) -> None:
        """The frame was refused. Sent again and again, it must not pass for a state that holds."""
        for reading in readings:
            track = self._track(reading.subscription.key, frame.source)
            track.run, track.against, track.frame_id = max(0, track.run - 1), max(0, track.against - 1), ""

    def disconnect(self, via: str) -> None:
        for track in (track for tracks in self._tracks.values() for track in tracks.values()):
            if track.via == via:
                track.confirmed_until, track.run = -math.inf, 0

    def of(self, key: int, now: float) -> dict[str, State]:
        tracks = self._tracks.get(key, OrderedDict())
        return {source: State(each.stored, now < each.confirmed_until) for source, each in tracks.items()}

    def forget(self, key: int) -> None:
        self._tracks.pop(key, None)

    def _track(self, key: int, source: str) -> _Track:
        tracks = self._tracks[key]
        if source not in tracks:
            tracks[source] = _Track()
            if len(tracks) > MAX_STATES:
                tracks.popitem(last=False)
        tracks.move_to_end(source)
        return tracks[source]


def _away_seconds(subscription: Subscription, is_camera: bool) -> float:
    return subscription.rule.away_seconds or (math.inf if is_camera else AWAY_SECONDS)
