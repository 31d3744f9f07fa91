"""Telling whether a fixed camera's frame shows something new, whatever its light and noise."""

import math

import numpy as np
from numpy.typing import NDArray

from edgesift.images.types import Pixels
from edgesift.preprocessing import Preprocessing

THUMBNAIL = Preprocessing(36, 48, 1)
_REMEMBERED = 64
_BLACK = 16
"""Added before the logarithm, since the darkest levels are mostly noise."""
_LEAST_CHANGE, _NOISE_MARGIN = 0.1, 8
"""A cell has changed if its brightness has by a tenth, and by this many times the median cell's change."""
_WHOLE_CHANGE = 0.06


class KeptFrames:
    """The latest frames that were kept, so that a swaying branch is new only in each of its positions."""

    def __init__(self) -> None:
        self._kept = np.zeros((0, THUMBNAIL.height * THUMBNAIL.width), np.float32)

    def novelty(self, thumbnail: Pixels) -> float:
        """Above 1 if it differs from all of them: in some cells, or in the pattern of its light."""
        if not len(self._kept):
            return math.inf
        changes = _levels(thumbnail) - self._kept
        exposure = np.median(changes, axis=1, keepdims=True)
        changes = np.abs(changes - exposure)
        usual = np.median(changes, axis=1)
        local = np.partition(changes, -2, axis=1)[:, -2] / np.maximum(_LEAST_CHANGE, _NOISE_MARGIN * usual)
        return float(np.maximum(local, np.maximum(usual / _WHOLE_CHANGE, np.abs(exposure[:, 0]))).min())

    def add(self, thumbnail: Pixels) -> None:
        self._kept = np.vstack([self._kept[1 - _REMEMBERED :], _levels(thumbnail)])


def _levels(thumbnail: Pixels) -> NDArray[np.float32]:
    levels: NDArray[np.float32] = np.log(thumbnail.ravel().astype(np.float32) + _BLACK)
    return levels
