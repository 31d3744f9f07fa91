"""Whether a model's input has changed since the last one, beyond what is usual in each part of it."""

import numpy as np

from edgesift.model import Array

LEVELS = 14
"""Of 255. A smaller change of a pixel is noise."""
CELLS = 48
"""Along a side, at least."""
RISE_SECONDS, FALL_SECONDS = 10, 60
"""A cell's usual change follows a printed clock or a tree in the wind, but hardly a visit."""
TIMES_USUAL = 2


class MotionDetector:
    def __init__(self, pixels: Array, at: float) -> None:
        self._last, self._at = pixels, at
        self._usual: Array = np.zeros((), np.float32)

    def has_changed(self, pixels: Array, at: float, discounts_usual: bool) -> bool:
        change = np.maximum(pixels, self._last) - np.minimum(pixels, self._last)
        height, width, channels = pixels.shape
        for axis, length, depth in (0, height, 1), (1, width, channels):
            starts = np.arange(0, length, max(1, length // CELLS)) * depth
            change = np.maximum.reduceat(change.reshape(len(change), -1), starts, axis)
        seconds, self._last, self._at = at - self._at, pixels, at
        if not discounts_usual:
            return bool(change.max() > LEVELS)
        excess = change - self._usual
        has_changed = (change > LEVELS + TIMES_USUAL * self._usual).any()
        self._usual = self._usual + excess * min(seconds, 2) / np.where(
            excess > 0, RISE_SECONDS, FALL_SECONDS
        )
        return bool(has_changed)
