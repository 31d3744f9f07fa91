"""The latest forwarded and the latest dropped frames, for the status page."""

import itertools
from collections import deque
from dataclasses import dataclass

from edgesift.gateway.api.limits import MIB
from edgesift.gateway.pipeline.types import Frame
from edgesift.gateway.store.outbox import Stored
from edgesift.model import Array
from edgesift.runtime import Prediction

FRAMES_OF_EACH = 12
MAX_PICTURE_BYTES = MIB


@dataclass(slots=True, eq=False)
class Sighting:
    number: int
    """Higher for a later one."""
    id: str
    source: str
    captured: float
    prediction: Prediction
    pixels: Array
    """The model's input."""
    stored: Stored
    picture: bytes = b""
    """The frame itself, if it was made and is small enough to keep."""
    thumbnail: str = ""
    """Made when it is first shown."""


class Recent:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.forwarded: deque[Sighting] = deque(maxlen=FRAMES_OF_EACH)
        self.dropped: deque[Sighting] = deque(maxlen=FRAMES_OF_EACH)

    def add(self, frame: Frame, prediction: Prediction, pixels: Array, stored: Stored) -> None:
        picture = frame.data if len(frame.data) <= MAX_PICTURE_BYTES else b""
        sighting = Sighting(
            next(self._numbers), frame.id, frame.source, frame.captured, prediction, pixels, stored, picture
        )
        # A frame that is sent again keeps its id, and one place.
        if frame.is_keyed:
            self._remove(frame.id)
        (self.forwarded if stored.forwarded_to else self.dropped).append(sighting)

    def amend(self, frame: Frame, more: Stored) -> None:
        """A frame has gone as context after all."""
        if more.queued and (sighting := self.find(frame.id)):
            self._remove(frame.id)
            self.add(frame, sighting.prediction, sighting.pixels, sighting.stored.joined(more))

    def find(self, frame_id: str) -> Sighting | None:
        return next((each for each in (*self.forwarded, *self.dropped) if each.id == frame_id), None)

    def _remove(self, frame_id: str) -> None:
        if sighting := self.find(frame_id):
            (self.forwarded if sighting.stored.forwarded_to else self.dropped).remove(sighting)
