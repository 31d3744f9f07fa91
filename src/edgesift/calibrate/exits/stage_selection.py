"""Selects the stages that a model keeps, on validation data, so that no speed is a bad one."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from edgesift.calibrate.cost_model import Prices
from edgesift.calibrate.stage_logits import Answers
from edgesift.model import Array, Model
from edgesift.model.cascade import networks

_LEAST_SHARE_LEARNED = 1 / 3
"""Of the best stage's lead over always naming the commonest class."""


class StageSelector:
    """For a bare model."""

    def __init__(self, model: Model, validation: Answers, prices: Prices) -> None:
        self._correct, self._labels = validation.correct, validation.labels
        self._costs, self._networks = prices.alone(model), networks(model)

    def usable(self) -> list[int]:
        """Those that have learned, up to the last that no cheaper one beats, which will be `slow`."""
        stages = np.flatnonzero(have_learned(self._correct, self._labels)).tolist()
        while self._is_beaten(stages[-1], stages):
            stages.pop()
        return stages

    def worth_keeping(self, asked: Sequence[int]) -> list[int]:
        """A stage that auto does not ask stays for the fixed speeds, unless it is beaten or out of order."""
        *early, last = stages = range(len(self._costs))
        in_order = (self._costs[0] <= self._costs) & (self._costs <= self._costs[last])
        return [*(k for k in early if k in asked or (in_order[k] and not self._is_beaten(k, stages))), last]

    def _is_beaten(self, stage: int, rivals: Iterable[int]) -> bool:
        for rival in rivals:
            gains = self._correct[rival].astype(int) - self._correct[stage]
            # Another network may still improve an average, so it takes more evidence to lose one.
            errors = 1 if self._networks[rival] == self._networks[stage] else 2
            is_better = gains.sum() > errors * math.sqrt(np.count_nonzero(gains))
            if is_better and self._costs[rival] <= self._costs[stage]:
                return True
        return False


def have_learned(correct: Array, labels: Array) -> Array:
    """For each row of (stages, images). If none beats a constant answer, nothing tells them apart."""
    leads = correct.sum(axis=1) - np.bincount(labels, minlength=1).max()
    learned: Array = (leads >= _LEAST_SHARE_LEARNED * leads.max()) | (leads.max() <= 0)
    return learned
