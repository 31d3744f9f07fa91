"""A share of right answers, with the interval that its sample leaves open."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

from edgesift.runtime import Evaluation

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Accuracy:
    right: int
    images: int

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        return cls(int(evaluation.correct.sum()), evaluation.images)

    @property
    def share(self) -> float:
        return self.right / self.images

    @property
    def low(self) -> float:
        return _wilson_low(self.right, self.images)

    @property
    def high(self) -> float:
        return 1 - _wilson_low(self.images - self.right, self.images)


def _wilson_low(count: int, total: int) -> float:
    """The lower end of Wilson's 95% interval, which stays honest with few images and near 100%."""
    if not count:
        return 0.0
    spread = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    return (count + _Z**2 / 2 - spread) / (total + _Z**2)
