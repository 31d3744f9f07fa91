"""Grids of stop thresholds, and the exit at which each image stops under each setting.

A grid is float32 (settings, early stages), from the strictest setting to one that stops every image at once.
"""

import numpy as np

from edgesift.model import Array
from edgesift.model.tensor import MAX_SCALE

_STEPS = 160
_MIN_GAP = 1e-3


def threshold_grid(weights: Array) -> Array:
    """In each setting, the gap between a stage's threshold and 1 is proportional to its weight."""
    weights = np.maximum(weights / weights.max(initial=1e-30), _MIN_GAP)
    gaps = np.append(np.geomspace(_MIN_GAP, 1, _STEPS), np.geomspace(1, 1 / _MIN_GAP, _STEPS // 2))
    grid: Array = (1 - gaps[:, None] * weights).clip(0, 1).astype(np.float32)
    return grid


def policy_grid(scores: Array) -> Array:
    """One level for all early stages, in steps through their scores, which are (early stages, images)."""
    levels = np.append(np.quantile(scores, np.linspace(1, 0, _STEPS)), -MAX_SCALE).clip(-MAX_SCALE, MAX_SCALE)
    return np.repeat(levels[:, None], len(scores), axis=1).astype(np.float32)


def first_stops(exit_scores: Array, grid: Array) -> Array:
    """(settings, images): the first early stage whose score (early stages, images) reaches its threshold."""
    stops = np.full((len(grid), exit_scores.shape[1]), len(exit_scores), np.uint8)
    for stage in reversed(range(len(exit_scores))):
        stops[exit_scores[stage] >= grid[:, stage, None]] = stage
    return stops


def where_stopped(values: Array, stops: Array) -> Array:
    """From values by (stage, image) to values by (setting, image)."""
    return np.take_along_axis(values, stops, axis=0)
