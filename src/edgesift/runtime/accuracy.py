"""Accuracy, with its confidence interval."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from edgesift.model import Array
from edgesift.model.conformal_scores import effective_count

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Accuracy:
    """`low` and `high` are Wilson's 95% interval, as if a visit's frames were all right or all wrong."""

    right: int
    images: int
    visits: int
    independent: float
    """The effective sample size."""

    @classmethod
    def of(cls, correct: Array, visits: Array) -> Self:
        return cls(int(correct.sum()), len(correct), len(np.unique(visits)), effective_count(visits))

    @property
    def share(self) -> float:
        return self.right / self.images

    @property
    def low(self) -> float:
        return _wilson_low(self.share, self.independent)

    @property
    def high(self) -> float:
        return 1 - _wilson_low(1 - self.share, self.independent)

    def interval_in_words(self) -> str:
        counted = f"{self.images:,} images"
        if self.visits < self.images:
            counted = f"the {self.visits:,} visits or bursts in {counted}"
        return f"probably {self.low:.1%} to {self.high:.1%}: a 95% interval that counts {counted}"


@dataclass(frozen=True)
class Difference:
    """How much more accurate one model is than another on the same images, with a 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, correct: Array, other: Array, visits: Array) -> Self:
        """Each visit's gain is one draw, as likely to be a loss if the two are equally good."""
        gains = np.bincount(np.unique(visits, return_inverse=True)[1], correct.astype(int) - other)
        mean, spread = gains.sum() / len(visits), _Z * math.sqrt(gains @ gains) / len(visits)
        return cls(float(mean), max(-1.0, float(mean - spread)), min(1.0, float(mean + spread)))


def _wilson_low(share: float, total: float) -> float:
    """Unlike the normal approximation, it holds with few images and near 100%."""
    if not share:
        return 0.0
    spread = _Z * math.sqrt(total * share * (1 - share) + _Z**2 / 4)
    return (share * total + _Z**2 / 2 - spread) / (total + _Z**2)
