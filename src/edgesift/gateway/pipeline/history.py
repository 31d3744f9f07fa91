"""What a source's earlier frames say of its next: whether its clock runs, and whether its scene has stayed.

It sees the unwanted frames too, so it is kept in memory. After a start, nothing is known against a source.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from edgesift.gateway.api.limits import SCENES_REMEMBERED
from edgesift.gateway.pipeline.types import Clock, Frame, Match

TICK_SECONDS = 2
"""EXIF counts whole seconds, so a running clock may repeat a time, but not for longer than this."""
LEAST_FILE_STEP_SECONDS = 0.5
"""Files with times closer than this were copied together, and their times are those of the copy."""


@dataclass(slots=True)
class _Source:
    captured: float = math.nan
    ticked: float = 0
    """When the first frame with that capture time was received."""
    steady_since: float = -math.inf
    wanted_since: dict[int, float] | None = None


class History:
    def __init__(self) -> None:
        self._source = lru_cache(SCENES_REMEMBERED)(lambda name: _Source())

    def observe(self, frame: Frame, matches: Sequence[Match]) -> None:
        """Fill in the frame's `steady_since` and `wanted_since`."""
        source = self._source(frame.source)
        if _can_be_trusted(frame, source):
            frame.steady_since = source.steady_since
        else:
            frame.steady_since, source.steady_since = math.inf, math.nextafter(frame.received, math.inf)
        if frame.captured != source.captured:
            source.captured, source.ticked = frame.captured, frame.received
        keys = (
            each.subscription.key
            for each in matches
            if each.matched and each.subscription.rule.skip_unchanged
        )
        before = source.wanted_since
        frame.wanted_since = source.wanted_since = {
            key: -math.inf if before is None else before.get(key, frame.received) for key in keys
        }


def _can_be_trusted(frame: Frame, source: _Source) -> bool:
    step = frame.captured - source.captured
    match frame.clock:
        case Clock.CAMERA if step == 0:
            return frame.received - source.ticked < TICK_SECONDS
        case Clock.CAMERA:
            return step > 0 or math.isnan(step)
        case Clock.FILE:
            return step >= LEAST_FILE_STEP_SECONDS
        case _:
            return frame.clock is Clock.ARRIVAL
