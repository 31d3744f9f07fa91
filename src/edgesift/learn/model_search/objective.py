"""The search objective, and how it ranks two models."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgesift.errors import EdgesiftError
from edgesift.learn.model_search.subscription import Subscription
from edgesift.model import Array

_MARGIN = 1.3
"""In standard errors: nine times in ten, new images then meet the goal too."""
_NOISE = 0.5
"""In standard errors: a lead so small is not worth paying time for."""
_USUAL_LOSS = 0.01


@dataclass(frozen=True)
class Objective:
    """The least time at an accuracy, or the best accuracy within a time. With neither, near the best.

    With a subscription, a model's accuracy is the share of the unwanted images that it drops.
    """

    accuracy: float | None = None
    latency_us: float | None = None
    subscription: Subscription | None = None

    def __post_init__(self) -> None:
        if self.accuracy is not None and self.latency_us is not None:
            raise EdgesiftError("give an accuracy or a latency, not both")
        if self.accuracy is not None and not 0 < self.accuracy <= 1:
            raise EdgesiftError(f"the accuracy is a share, such as 0.9 for 90%, not {self.accuracy:g}")
        if self.latency_us is not None and not 0 < self.latency_us < math.inf:
            raise EdgesiftError(f"the latency must be above 0 µs, not {self.latency_us:g}")

    def __str__(self) -> str:
        if self.latency_us is not None:
            return f"{self.latency_us:g} µs"
        if self.subscription:
            share = "near the least" if self.accuracy is None else f"at most {100 * (1 - self.accuracy):g}%"
            return f"{share} of the unwanted forwarded"
        return "an accuracy near the best" if self.accuracy is None else f"{100 * self.accuracy:g}%"

    def with_margin(self, best: float, images: int) -> Self:
        """What to ask of so many validation images, on which `best` is the most that has been reached."""
        if self.latency_us is not None:
            return self
        if self.accuracy is None:
            return replace(self, accuracy=max(best - _USUAL_LOSS, 1e-9))
        error = math.sqrt(self.accuracy * (1 - self.accuracy) / images)
        wanted = min(self.accuracy + _MARGIN * error, best - _NOISE * error)
        return replace(self, accuracy=max(self.accuracy, wanted))

    def sort_key(self, accuracy: float | Array, microseconds: float | Array) -> tuple[float, float]:
        """How far it falls short, then what it costs: lower is better. Of several outcomes, the best's."""
        accuracy, microseconds = np.atleast_1d(accuracy, microseconds)
        if self.latency_us is not None:
            keys = np.maximum(microseconds - self.latency_us, 0), -accuracy
        else:
            keys = np.maximum((self.accuracy or 0) - accuracy - 1e-9, 0), microseconds
        best = np.lexsort(keys[::-1])[0]
        return float(keys[0][best]), float(keys[1][best])

    def is_met(self, accuracy: float, microseconds: float) -> bool:
        return not self.sort_key(accuracy, microseconds)[0]
