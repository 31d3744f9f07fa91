"""Residual binarization (ReBNet), as comparisons with thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, TypeVar

import numpy as np

from edgesift.model.ops.base import BaseOp, V, only
from edgesift.model.ops.elementwise import Relu
from edgesift.model.tensor import (
    MAX_SCALE,
    MIN_SCALE,
    Array,
    Encoding,
    Shape,
    StoredArray,
    Tensor,
    check_array,
    require,
)

AnyOp = TypeVar("AnyOp", bound=BaseOp)

MAX_LEVELS = 3
MOST_STEPS = 127
"""Of all levels together, so that a value fits a byte."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Binarize(BaseOp):
    """step × Σ ±level. The signs are the bits of the number of thresholds that the input reaches.

    The first level has the highest bit. `thresholds` is (2^levels − 1, channels), in the input's stored units
    without their zero point.
    """

    kind: Literal["binarize"] = "binarize"
    levels: tuple[int, ...]
    step: float
    thresholds: StoredArray

    @property
    def exact_encoding(self) -> Encoding:
        return Encoding("uint8", np.array([self.step], np.float32), np.array([sum(self.levels)], np.uint8))

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        sums = signed_sums(self.levels).astype(np.float32)
        first, *others = (
            (values[0] >= threshold.astype(np.float32)) * rise
            for threshold, rise in zip(self.thresholds, np.diff(sums), strict=True)
        )
        steps: V = sum(others, first) + sums[0]
        return steps * self.in_units(np.array(self.step, np.float32))

    def output_shape(self, *inputs: Tensor) -> Shape:
        shape, levels, thresholds = only(inputs).shape, self.levels, self.thresholds
        require(1 <= len(levels) <= MAX_LEVELS, f"it may have 1 to {MAX_LEVELS} levels, not {len(levels)}")
        require(
            all(level >= max(1, sum(levels[index + 1 :])) for index, level in enumerate(levels))
            and sum(levels) <= MOST_STEPS,
            f"each level must be at least 1 and the sum of the later ones, and all together at most "
            f"{MOST_STEPS}, not {levels}",
        )
        require(MIN_SCALE <= self.step <= MAX_SCALE, f"the step must be 2^-30 to 2^30, not {self.step}")
        dtype = thresholds.dtype.name if thresholds.dtype in ("int16", "int32") else "float32"
        check_array("thresholds", thresholds, dtype, (2 ** len(levels) - 1, shape[2]))
        require((thresholds[1:] >= thresholds[:-1]).all(), "each channel's thresholds must not fall")
        require(
            self.encoding.is_float or self.encoding.same_as(self.exact_encoding),
            "as uint8, it must have its step for a scale and the sum of its levels for a zero point",
        )
        return shape


def signed_sums(levels: Sequence[int]) -> Array:
    """Σ ±level for each choice of signs, in rising order."""
    sums: Array = np.array(list(product((-1, 1), repeat=len(levels))), np.int64) @ np.array(levels, np.int64)
    return sums


def residual_thresholds(levels: Sequence[int]) -> Array:
    """In steps, the inputs at which some level's residual is zero: what the levels before it add up to."""
    return np.sort(np.concatenate([signed_sums(levels[:count]) for count in range(len(levels))]))


def without_signs(op: AnyOp) -> AnyOp | Relu:
    """A clip to between 0 and 1 in place of a Binarize: the same layer as an ordinary network has it."""
    if not isinstance(op, Binarize):
        return op
    return Relu(name=op.name, inputs=op.inputs, encoding=op.encoding, ceiling=1.0)
