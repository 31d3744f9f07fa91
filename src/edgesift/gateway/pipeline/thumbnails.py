"""Thumbnails of the model's input, and whether two of them show the same thing."""

import numpy as np
from PIL import Image

from edgesift.images.decode.pixels import to_picture
from edgesift.model import Array

SCENE_CELLS = 16
SCENE_LEVELS = 8
"""A scene has changed once one of its cells has, by more than this out of 255."""

DETAIL_CELLS = 32
NOISE_LEVELS = 4, 12
"""The least and the most that a cell may differ by noise alone."""
MAX_GAIN = 2
IMPRINT_ROWS = 3
"""At the top and the bottom, where cameras print their clock."""


def scene_of(pixels: Array) -> bytes:
    return to_picture(pixels).resize((SCENE_CELLS, SCENE_CELLS), Image.Resampling.BOX).tobytes()


def is_unchanged(scene: bytes, last: bytes) -> bool:
    return len(scene) == len(last) and bool(np.abs(_cells(scene) - _cells(last)).max() <= SCENE_LEVELS)


def detail_of(pixels: Array) -> bytes:
    """Finer than a scene, and grey."""
    grey = to_picture(pixels).convert("L")
    return grey.resize((DETAIL_CELLS, DETAIL_CELLS), Image.Resampling.BOX).tobytes()


def is_same_picture(detail: bytes, last: bytes) -> bool:
    """Whether they differ only in exposure and by noise, which is spread over all cells."""
    now, before = (_cells(each).reshape(DETAIL_CELLS, -1) for each in (detail, last))
    middle = slice(IMPRINT_ROWS, -IMPRINT_ROWS)
    if _is_blank(before[middle]):
        now, before = now[middle], before[middle]
    now, before = (now - now.mean()).ravel(), (before - before.mean()).ravel()
    gain = np.clip(now @ before / max(before @ before, 1), 1 / MAX_GAIN, MAX_GAIN)
    change = np.abs(now - gain * before)
    # The largest of a thousand draws of Gaussian noise is about five times their median.
    return bool(change.max() <= np.clip(7 * np.median(change), *NOISE_LEVELS))


def _is_blank(cells: Array) -> bool:
    """It has no edge, as behind a covered lens."""
    return all(np.abs(np.diff(cells, axis=axis)).max() <= NOISE_LEVELS[0] for axis in (0, 1))


def _cells(thumbnail: bytes) -> Array:
    return np.frombuffer(thumbnail, np.uint8).astype(np.float64)
