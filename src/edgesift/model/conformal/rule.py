"""The one rule by which frames are forwarded under a recall: in the gateway, in `eval` and in the report.

A frame is dropped for a pool of classes only once speed "auto" has answered with another class, and the
pool's probability has then fallen short of its threshold at some exit whose top class is not in it either.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.model.model import Model
from edgesift.model.softmax import unnormalised_softmax
from edgesift.model.tensor import Array


@dataclass(frozen=True, eq=False)
class ClassGroup:
    """Classes whose recall is kept together."""

    classes: Sequence[int]
    thresholds: Array
    """Probabilities, one for each of the scores' exits."""
    visits: int
    """How many independent calibration images they rest on."""


class RecallRule:
    """Many pools side by side, so that one step tests them all."""

    def __init__(self, model: Model, pools: Sequence[ClassGroup]) -> None:
        self.model, self.pools = model, pools
        self.members = np.array([label for pool in pools for label in pool.classes], np.intp)
        self.starts = np.cumsum([0, *(len(pool.classes) for pool in pools)])[:-1]
        self.thresholds: dict[int, Array] = {}
        self.exits: list[int] = []
        """The stages to ask, in order."""
        if pools and model.scores:
            rows = np.stack([pool.thresholds for pool in pools], axis=1)
            self.thresholds = dict(zip(model.scores.exits.tolist(), rows, strict=True))
            answering = model.exits("auto")
            self.exits = sorted({*answering, *(k for k in self.thresholds if k > answering[0])})

    def passes(self, logits: Iterable[tuple[int, Array]], unfamiliar: Array | bool = False) -> Array:
        """(images, pools), from each exit's logits (images, classes) and which images are unfamiliar."""
        screening = Screening(self, unfamiliar)
        for index, values in logits:
            screening.add(index, values)
        return ~screening.dropped


class Screening:
    """One frame or a batch on its way through the exits. It can end as soon as every pool has dropped it."""

    def __init__(self, rule: RecallRule, unfamiliar: Array | bool) -> None:
        self._rule = rule
        self._is_answered: Array = np.zeros(1, bool)
        # The model's scores say nothing of an unfamiliar frame.
        self._is_kept = np.asarray(unfamiliar)[..., None]
        self.dropped: Array = np.zeros(len(rule.pools), bool)

    def add(self, index: int, logits: Array) -> None:
        rule, stages = self._rule, self._rule.model.stages
        if index not in rule.exits:
            return
        stops = True if index == len(stages) - 1 else stages[index].stops(logits)[..., None]
        answers, self._is_answered = stops & ~self._is_answered, stops | self._is_answered
        weights = unnormalised_softmax(logits.astype(np.float64), stages[index].temperature)
        own = weights[..., rule.members]
        is_top = np.maximum.reduceat(own, rule.starts, axis=-1) == 1
        self._is_kept = self._is_kept | (answers & is_top)
        least = rule.thresholds.get(index, 0) * np.add.reduce(weights, axis=-1, keepdims=True)
        falls_short = np.add.reduceat(own, rule.starts, axis=-1) < least
        self.dropped = self.dropped | (falls_short & self._is_answered & ~(self._is_kept | is_top))
