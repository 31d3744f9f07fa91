"""The `control` argument of compiled code: which stages run, which exits are wanted, and their thresholds."""

from collections.abc import Sequence

import numpy as np

from edgesift.model import Array, Model

FIRST, LAST, WANTED, THRESHOLDS = 0, 4, 8, 12
"""The fields' offsets in bytes."""


def exit_control(model: Model, exits: Sequence[int], stop_early: bool, stages: range | None = None) -> Array:
    """Do the work that these exits need, and obey their stop rules if `stop_early`.

    `stages` runs only a part of that work. A later call with the same scratch memory can go on from there.
    """
    stages = stages or range(max(exits) + 1)
    thresholds = [
        stage.stop.level if stage.stop and stop_early and index in exits else np.inf
        for index, stage in enumerate(model.stages)
    ]
    head = np.array([stages[0], stages[-1], sum(1 << index for index in set(exits))], np.int32)
    return np.concatenate([head, np.array(thresholds, np.float32).view(np.int32)])
