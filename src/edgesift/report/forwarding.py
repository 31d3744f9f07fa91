"""For each class, the recall that forwarding a share of the frames buys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.model import Array
from edgesift.runtime import Evaluation

CLASSES_LISTED = 1000
WANTED_RECALL = 0.95

# Thresholds are evenly spaced in asinh(log-odds): close together near even odds, yet reaching ±750.
_THRESHOLDS = 1024
_STEPS_PER_UNIT = 70


@dataclass(frozen=True, eq=False)
class Curve:
    """One class. `shares` and `recalls` have an entry for each threshold, from the strictest down."""

    name: str
    images: int
    top1_recall: float
    top1_share: float
    shares: Array
    recalls: Array

    @property
    def share_for_wanted_recall(self) -> float:
        return float(self.shares[np.argmax(self.recalls >= WANTED_RECALL)])


class Sweep:
    """Counts the images between neighbouring thresholds, so its memory does not grow with their number.

    It follows the classes that have images, lowest recall first.
    """

    def __init__(self, classes: Sequence[str], evaluation: Evaluation) -> None:
        self._names, self._evaluation = classes, evaluation
        self._scores = evaluation.accuracy_by(evaluation.labels)
        self._followed = sorted(self._scores, key=lambda label: self._scores[label][1])[:CLASSES_LISTED]
        self._all = np.zeros(len(self._followed) * _THRESHOLDS, np.int64)
        self._own = np.zeros_like(self._all)

    def add(self, labels: Array, odds: Array) -> None:
        steps = _THRESHOLDS / 2 - _STEPS_PER_UNIT * np.arcsinh(odds[:, self._followed])
        cells = steps.clip(0, _THRESHOLDS - 1).astype(np.int64) + _THRESHOLDS * np.arange(len(self._followed))
        np.add.at(self._all, cells.ravel(), 1)
        np.add.at(self._own, cells[labels[:, None] == self._followed], 1)

    def curves(self) -> list[Curve]:
        total = self._evaluation.images
        answered = np.bincount(self._evaluation.answers, minlength=len(self._names))
        forwarded = self._all.reshape(-1, _THRESHOLDS).cumsum(axis=1)
        caught = self._own.reshape(-1, _THRESHOLDS).cumsum(axis=1)
        curves = []
        for row, label in enumerate(self._followed):
            images, recall = self._scores[label]
            shares, recalls = forwarded[row] / total, caught[row] / images
            curves.append(Curve(self._names[label], images, recall, answered[label] / total, shares, recalls))
        return curves
