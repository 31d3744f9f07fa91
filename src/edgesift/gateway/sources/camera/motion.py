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
        self._last, self._learned_at = pixels, at
        self._usual: Array = np.zeros((), np.float32)
        self._largest: Array = np.zeros((), np.uint8)

    def has_changed(self, pixels: Array, at: float, discounts_usual: bool) -> bool:
        change = _cell_maxima(np.maximum(pixels, self._last) - np.minimum(pixels, self._last))
        self._last = pixels
        if not discounts_usual:
            return bool(change.max() > LEVELS)
        has_changed = bool((change > LEVELS + TIMES_USUAL * self._usual).any())
        # From the largest change of each second, so that the frame rate makes no difference.
        self._largest = np.maximum(self._largest, change)
        if (seconds := at - self._learned_at) > 0.9:
            excess = self._largest - self._usual
            rates = np.where(excess > 0, 1 / RISE_SECONDS, 1 / FALL_SECONDS)
            self._usual = self._usual + excess * rates * min(seconds, 2)
            self._largest, self._learned_at = np.zeros_like(change), at
        return has_changed


def _cell_maxima(values: Array) -> Array:
    """From (H, W, C). Whole rows are compared at a time, which NumPy does many times faster."""
    for _ in "down", "across":
        step = max(1, len(values) // CELLS)
        cells = values[::step].copy()
        for start in range(1, step):
            rows = values[start::step]
            np.maximum(cells[: len(rows)], rows, out=cells[: len(rows)])
        values = np.ascontiguousarray(cells.swapaxes(0, 1))
    maxima: Array = values.max(axis=2)
    return maxima
