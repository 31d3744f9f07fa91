"""Drops the stages that have not learned or are Pareto-dominated, so that no fixed speed is a bad one."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.model import Array, Model
from edgesift.model.cascade import networks

_MIN_SHARE_LEARNED = 1 / 3
"""Of the best stage's lead over always naming the commonest class."""


class StageSelector:
    """For a model without stop rules or averaging."""

    def __init__(self, model: Model, validation: StageLogits, cost_model: CostModel) -> None:
        self._correct, self._labels = validation.correct, validation.labels
        self._costs, self._networks = cost_model.alone(model), networks(model)

    def usable(self) -> list[int]:
        """Those that have learned and that no other dominates. The last will be `slow`."""
        stages = np.flatnonzero(have_learned(self._correct, self._labels)).tolist()
        return [stage for stage in stages if not self._is_dominated(stage, stages)]

    def worth_keeping(self, selected: Sequence[int]) -> list[int]:
        """A stage that auto skips stays for the fixed speeds, unless its cost is out of order."""
        *early, last = range(len(self._costs))
        in_order = (self._costs[0] <= self._costs) & (self._costs <= self._costs[last])
        return [*(k for k in early if k in selected or in_order[k]), last]

    def _is_dominated(self, stage: int, others: Iterable[int]) -> bool:
        for other in others:
            gains = self._correct[other].astype(int) - self._correct[stage]
            # Another network may still improve an average, so dropping one takes more evidence.
            standard_errors = 1 if self._networks[other] == self._networks[stage] else 2
            is_better = gains.sum() > standard_errors * math.sqrt(np.count_nonzero(gains))
            if is_better and self._costs[other] <= self._costs[stage]:
                return True
        return False


def have_learned(correct: Array, labels: Array) -> Array:
    """For each row of (stages, images). If none beats a constant answer, nothing tells them apart."""
    leads = correct.sum(axis=1) - np.bincount(labels, minlength=1).max()
    learned: Array = (leads >= _MIN_SHARE_LEARNED * leads.max()) | (leads.max() <= 0)
    return learned
