"""Ops that treat each value alone. The compiler traces their `apply`, so they need no kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesift.model.ops.base import BaseOp, V, only
from edgesift.model.tensor import (
    MAX_SCALE,
    MIN_SCALE,
    Array,
    Shape,
    StoredArray,
    Tensor,
    check_array,
    require,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class _TwoInputs(BaseOp):
    def output_shape(self, *inputs: Tensor) -> Shape:
        shapes = [tensor.shape for tensor in inputs]
        require(len(shapes) == 2, f"needs two inputs, not {len(shapes)}")
        shape = max(shapes)
        require(
            min(shapes) in (shape, (1, 1, shape[2])),
            f"needs two inputs of one shape, or one with a single value for each channel, not {shapes}",
        )
        return shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Add(_TwoInputs):
    kind: Literal["add"] = "add"

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        return super().apply(values, sources) + super().apply(values[1:], sources[1:])


@dataclass(frozen=True, kw_only=True, eq=False)
class Blend(_TwoInputs):
    """A weighted sum of a cascade member's own logits and an earlier stage's."""

    kind: Literal["blend"] = "blend"
    weights: tuple[float, float]

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        own, earlier = (
            value * self.in_units(weight * source.encoding.scales.astype(np.float64))
            for value, weight, source in zip(values, self.weights, sources, strict=True)
        )
        return own + earlier

    def output_shape(self, *inputs: Tensor) -> Shape:
        require(
            all(abs(weight) <= MAX_SCALE for weight in self.weights),
            f"the weights must be within ±2^30, not {self.weights}",
        )
        return super().output_shape(*inputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class Multiply(_TwoInputs):
    """With one value for each channel as an input, this is the last step of squeeze-and-excite."""

    kind: Literal["multiply"] = "multiply"

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        large, small = (1, 0) if sources[0].shape < sources[1].shape else (0, 1)
        scales = sources[0].encoding.scales.astype(np.float64) * sources[1].encoding.scales
        return values[large] * (values[small] * self.in_units(scales))


@dataclass(frozen=True, kw_only=True, eq=False)
class Affine(BaseOp):
    """x × gain + offset for each channel: the image's normalisation, or a batch norm that could not fold."""

    kind: Literal["affine"] = "affine"
    gain: StoredArray
    offset: StoredArray

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        gain = self.gain.astype(np.float64) * sources[0].encoding.scales
        return values[0] * self.in_units(gain) + self.in_units(self.offset)

    def output_shape(self, *inputs: Tensor) -> Shape:
        shape = only(inputs).shape
        check_array("gain", self.gain, "float32", shape[2:])
        check_array("offset", self.offset, "float32", shape[2:])
        return shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Relu(BaseOp):
    """max(x, 0), and no more than `ceiling` if there is one: 6 gives ReLU6."""

    kind: Literal["relu"] = "relu"
    ceiling: float | None = None

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        return super().apply(values, sources).clip(np.float32(0), self.in_units(self.ceiling or np.inf))

    def output_shape(self, *inputs: Tensor) -> Shape:
        require(
            self.ceiling is None or MIN_SCALE <= self.ceiling <= MAX_SCALE,
            f"the ceiling must be 2^-30 to 2^30, not {self.ceiling}",
        )
        return only(inputs).shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Activation(BaseOp):
    """A sigmoid, or the hard one, clip(x / 6 + 1/2, 0, 1). SiLU and hard-swish are x times those."""

    kind: Literal["activation"] = "activation"
    function: Literal["sigmoid", "silu", "hard_sigmoid", "hard_swish"]

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        x, scales = values[0], sources[0].encoding.scales.astype(np.float64)
        if self.function in ("sigmoid", "silu"):
            gate = _sigmoid(x, scales)
        else:
            gate = (x * (scales / 6).astype(np.float32) + np.float32(0.5)).clip(np.float32(0), np.float32(1))
        if self.function in ("silu", "hard_swish"):
            return gate * super().apply(values, sources)
        return gate * self.in_units(1.0)

    def output_shape(self, *inputs: Tensor) -> Shape:
        return only(inputs).shape


# A minimax fit of sigmoid(x) − 1/2 as t·P(t²)/Q(t²) with t = x × _INPUT_SCALE, where P and Q lead with 1.
_INPUT_SCALE = 0.0358232996
_EDGE = np.float32(0.43883542)
_P = np.array([0.406448281, 0.0183905822], np.float32)
_Q = np.array([1.71097122, 0.229298593, 0.00263537064], np.float32)


def _sigmoid(x: V, scales: Array) -> V:
    """Within 0.00001, and the same on every CPU, as a maths library's exp would not be."""
    t = (x * (scales * _INPUT_SCALE).astype(np.float32)).clip(-_EDGE, _EDGE)
    square = t * t
    above: V = ((square + _P[0]) * square + _P[1]) * t
    below: V = ((square + _Q[0]) * square + _Q[1]) * square + _Q[2]
    return above / below + np.float32(0.5)
