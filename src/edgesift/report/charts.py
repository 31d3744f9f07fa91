"""Scales and lines for the page's charts."""

import math
from dataclasses import dataclass
from typing import Self

from edgesift.report.forwarding import Curve

_INTERVALS = 4


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def covering(cls, low: float, high: float) -> Self:
        """An axis with a few round ticks, of which the first and last are its ends."""
        step = round_up((high - low) / (_INTERVALS + 1))
        first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
        return cls([step * count for count in range(first, last + 1)])

    def place(self, value: float) -> float:
        """In per cent of the axis's length."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= value)


def widest_share(curve: Curve) -> float:
    """Where a curve's chart ends. On a scale up to 100%, a rare class's would hug the left edge."""
    return min(1, round_up(1.25 * max(curve.top1_share, curve.share, 0.01)))


def polyline(curve: Curve) -> str:
    """The curve's points in a box of 100 × 100, running on past its right edge."""
    points = zip(curve.shares.values(), curve.recalls.values(), strict=True)
    return " ".join(
        f"{100 * share / widest_share(curve):.1f},{100 - 100 * recall:.1f}" for share, recall in points
    )
