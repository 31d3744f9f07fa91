"""Settings of the stop rules in a fixed order from careful to bold, and where images stop under each.

A ladder is float32 (rungs, early stages). Its last rung stops every image at once.
"""

import numpy as np

from edgesift.model import Array
from edgesift.model.tensor import MAX_SCALE

_RUNGS = 160
_LEAST_DOUBT = 1e-3


def threshold_ladder(leniency: Array) -> Array:
    """At each rung, the doubt that a stage tolerates is in proportion to its `leniency`."""
    leniency = np.maximum(leniency / leniency.max(initial=1e-30), _LEAST_DOUBT)
    doubts = np.append(np.geomspace(_LEAST_DOUBT, 1, _RUNGS), np.geomspace(1, 1 / _LEAST_DOUBT, _RUNGS // 2))
    ladder: Array = (1 - doubts[:, None] * leniency).clip(0, 1).astype(np.float32)
    return ladder


def policy_ladder(scores: Array) -> Array:
    """One level for all early stages, in steps through their scores, which are (early stages, images)."""
    levels = np.append(np.quantile(scores, np.linspace(1, 0, _RUNGS)), -MAX_SCALE).clip(-MAX_SCALE, MAX_SCALE)
    return np.repeat(levels[:, None], len(scores), axis=1).astype(np.float32)


def first_stops(sureness: Array, ladder: Array) -> Array:
    """(rungs, images): the first early stage whose sureness (early stages, images) reaches its level."""
    stops = np.full((len(ladder), sureness.shape[1]), len(sureness), np.uint8)
    for stage in reversed(range(len(sureness))):
        stops[sureness[stage] >= ladder[:, stage, None]] = stage
    return stops


def where_stopped(values: Array, stops: Array) -> Array:
    """From values by (stage, image) to values by (rung, image)."""
    return np.take_along_axis(values, stops, axis=0)
