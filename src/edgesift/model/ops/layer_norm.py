"""Layer normalisation (Ba, Kiros and Hinton, 2016) over the channels of each position, as in ConvNeXt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesift.model.ops.base import BaseOp, V, only
from edgesift.model.tensor import MAX_SCALE, Array, Shape, Tensor, require

PARTIAL_SUMS = 16
"""The lanes of the widest vector, so that every target can add in the same order."""
ROOT_ESTIMATE = 0x5F375A86
"""Less half of a float's bits, this is its inverse square root to within 3.5% (Lomont, 2003)."""
NEWTON_STEPS = 3
_LEAST_EPSILON = 2.0**-60


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerNorm(BaseOp):
    """(x − mean) / √(variance + epsilon). A learned gain and offset follow as an Affine, which may fold."""

    kind: Literal["layer_norm"] = "layer_norm"
    epsilon: float

    def standardised(self, values: Array, source: Tensor) -> Array:
        """What `apply` gets, from float32 values (..., channels) with their zero points removed."""
        real, share = values * source.encoding.scales, np.float32(1 / source.shape[2])
        centred = real - _ordered_sum(real) * share
        variance = _ordered_sum(centred * centred) * share
        standardised: Array = centred * _inverse_square_root(variance + np.float32(self.epsilon))
        return standardised

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        return values[0] * self.in_units(1.0)

    def output_shape(self, *inputs: Tensor) -> Shape:
        require(
            _LEAST_EPSILON <= self.epsilon <= MAX_SCALE, f"epsilon must be 2^-60 to 2^30, not {self.epsilon}"
        )
        return only(inputs).shape


def _ordered_sum(values: Array) -> Array:
    """The channels go to the partial sums in turn. Their upper half then adds to the lower, repeatedly."""
    sums = np.zeros((*values.shape[:-1], PARTIAL_SUMS), np.float32)
    for first in range(0, values.shape[-1], PARTIAL_SUMS):
        part = values[..., first : first + PARTIAL_SUMS]
        sums[..., : part.shape[-1]] += part
    while half := sums.shape[-1] // 2:
        sums = sums[..., :half] + sums[..., half:]
    return sums


def _inverse_square_root(x: Array) -> Array:
    """By Newton's method, since a CPU without an FPU would need a maths library for a square root."""
    root: Array = (ROOT_ESTIMATE - (x.view(np.int32) >> 1)).view(np.float32)
    for _ in range(NEWTON_STEPS):
        root = root * (x * np.float32(-0.5) * root * root + np.float32(1.5))
    return root
