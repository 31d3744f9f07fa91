"""What compiled code and its callers agree on. Importing it does not import the compiler."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.model import Array, Model

RUN, CHECK, LOCATE = "run", "check", "locate"
"""run(weights, scratch, control, pixels, logits, exits), check(weights, pixels, unfamiliar), and
locate(scratch, exit, cells), which gives each class's strongest cell for the image that ran last.

The arrays are contiguous and unchecked, with an image or a class for each entry of the last.
"""
NONE = "edgesift_none"
"""The symbol for Python's None, whose address differs from process to process."""
FIRST, LAST, WANTED, THRESHOLDS = 0, 4, 8, 12
"""The offsets in `control` of the first and last stage to run, the mask of exits and their thresholds."""


@dataclass(frozen=True)
class Compiled:
    object_file: bytes
    weights: bytes
    scratch_bytes: int


def exit_control(model: Model, exits: Sequence[int], stop_early: bool, stages: range | None = None) -> Array:
    """The `control` argument: run what these exits need, and obey their stop rules if `stop_early`.

    `stages` runs only a part of that work. A later call with the same scratch memory can go on from there.
    """
    stages = stages or range(max(exits) + 1)
    thresholds = [
        stage.stop.level if stage.stop and stop_early and index in exits else np.inf
        for index, stage in enumerate(model.stages)
    ]
    head = np.array([stages[0], stages[-1], sum(1 << index for index in set(exits))], np.int32)
    return np.concatenate([head, np.array(thresholds, np.float32).view(np.int32)])
