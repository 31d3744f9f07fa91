"""A binary model as the chain of layers that the hardware runs, in whole numbers alone.

An activation travels as its code: the number of thresholds reached, whose bits are its levels' signs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgesift.model import Array, Shape, Window


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer:
    name: str
    kind: str
    shape: Shape
    """The input's."""
    window: Window
    outputs: int
    bits: int = 0
    """In each output's code. The last layer has none, and gives its totals."""
    flips: int = 0
    """A bit for each output whose code leaves inverted, which is how values are negated."""

    @cached_property
    def positions(self) -> tuple[int, int]:
        return self.window.positions(self.shape)

    @cached_property
    def overhangs(self) -> bool:
        """Whether any tap falls outside the input."""
        return any(
            len(self.window.taps_inside(axis, position, self.shape)) < self.window.size[axis]
            for axis in (0, 1)
            for position in (0, self.positions[axis] - 1)
        )

    @cached_property
    def rows_held(self) -> tuple[Array, Array]:
        """For each output row, the first input row that it reads and the one after its last."""
        tops = np.arange(self.positions[0]) * self.window.stride[0] - self.window.padding[0]
        return tops.clip(min=0), (tops + self.window.size[0]).clip(max=self.shape[0])


@dataclass(frozen=True, kw_only=True, eq=False)
class Pooling(Layer):
    """The largest code in each window."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Matrix(Layer):
    """A layer of ±1 weights. Its neurons add up totals from 0 to `most`, which rise with the model's sums.

    A pixel x adds x under a weight of +1 and 255 − x under −1. A sign adds its level if it equals the weight.
    Padding must add half of that, so a padded layer counts in halves.
    """

    weights: Array
    """(outputs, rows, columns, inputs), true for +1."""
    levels: tuple[int, ...]
    """The input's. Pixels have none."""
    centre: tuple[int, ...]
    """For pixels, each channel's value that stands for zero."""
    thresholds: Array | None = None
    """(2^bits − 1, outputs), on totals."""

    @property
    def counts_halves(self) -> bool:
        return bool(self.levels) and self.overhangs

    @property
    def most_per_input(self) -> int:
        """What one input can add in one pass."""
        return 1 + self.counts_halves if self.levels else 255

    @property
    def most_per_pass(self) -> int:
        return int(self.weights[0].size) * self.most_per_input

    @property
    def most(self) -> int:
        return self.most_per_pass * (sum(self.levels) or 1)

    @property
    def total_bits(self) -> int:
        """Enough for a threshold that no total reaches."""
        return (self.most + 1).bit_length()

    @property
    def sum_per_total(self) -> int:
        return 2 if self.levels and not self.counts_halves else 1

    @cached_property
    def least_sums(self) -> Array:
        """For each output, the model's sum when the total is 0."""
        if self.levels:
            return np.full(self.outputs, -sum(self.levels) * self.weights[0].size)
        centre, positive = np.array(self.centre), self.weights.sum(axis=(1, 2))
        negative = self.window.size[0] * self.window.size[1] - positive
        sums: Array = negative @ (centre - 255) - positive @ centre
        return sums

    def with_pixels_joined(self, count: int) -> "Matrix":
        """The same dense layer, reading `count` neighbouring pixels as the channels of one."""
        rows, columns, _ = self.shape
        weights = self.weights.reshape(self.outputs, rows, columns // count, -1)
        shape = (rows, columns // count, weights.shape[3])
        return replace(
            self, shape=shape, window=Window(shape[:2]), weights=weights, centre=self.centre * count
        )
