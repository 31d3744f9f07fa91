"""Ops that treat each value alone. The compiler traces their `apply`, so they need no kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
class LeakyRelu(BaseOp):
    """x, times `slope` where it is negative."""

    kind: Literal["leaky_relu"] = "leaky_relu"
    slope: float

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        x, zero = super().apply(values, sources), np.float32(0)
        return x.clip(zero, np.inf) + x.clip(-np.inf, zero) * np.float32(self.slope)

    def output_shape(self, *inputs: Tensor) -> Shape:
        require(0 <= self.slope <= 1, f"the slope must be 0 to 1, not {self.slope}")
        return only(inputs).shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Activation(BaseOp):
    """A sigmoid, or the hard one, clip(x / 6 + 1/2, 0, 1). SiLU and hard-swish are x times those.

    GELU (Hendrycks and Gimpel, 2016) is x times the normal distribution function, or its form with tanh.
    """

    kind: Literal["activation"] = "activation"
    function: Literal["sigmoid", "silu", "hard_sigmoid", "hard_swish", "gelu", "gelu_tanh"]

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        x, scales = values[0], sources[0].encoding.scales.astype(np.float64)
        if self.function in _GATES:
            gate = _GATES[self.function].of(x, scales)
        else:
            gate = (x * (scales / 6).astype(np.float32) + np.float32(0.5)).clip(np.float32(0), np.float32(1))
        if self.function in ("sigmoid", "hard_sigmoid"):
            return gate * self.in_units(1.0)
        return gate * super().apply(values, sources)

    def output_shape(self, *inputs: Tensor) -> Shape:
        return only(inputs).shape


class _Gate(NamedTuple):
    """A minimax fit of a curve from 0 to 1: the same on every CPU, as a maths library's would not be.

    It is 1/2 + t·P(t²)/Q(t²), where P and Q lead with 1, and t = x × `input_scale`, within ±`edge`.
    """

    input_scale: float
    edge: float
    p: tuple[float, ...]
    q: tuple[float, ...]

    def of(self, x: V, scales: Array) -> V:
        edge = np.float32(self.edge)
        t = (x * (scales * self.input_scale).astype(np.float32)).clip(-edge, edge)
        square = t * t
        return _horner(square, self.p) * t / _horner(square, self.q) + np.float32(0.5)


def _horner(x: V, coefficients: Sequence[float]) -> V:
    """A polynomial that leads with 1, and goes on with these."""
    total = x + np.float32(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + np.float32(coefficient)
    return total


# The sigmoid is within 0.00001. GELU is within 0.00002 at any x, as its gate is exactly 0 or 1 at an edge.
_SIGMOID = _Gate(
    0.0358232996, 0.43883542, (0.406448281, 0.0183905822), (1.71097122, 0.229298593, 0.00263537064)
)
_GATES = {
    "sigmoid": _SIGMOID,
    "silu": _SIGMOID,
    "gelu": _Gate(
        0.0286550588,
        0.13181327,
        (0.09368544, 0.00054291106, 6.6014227e-06),
        (0.016548116, 0.0001353046, 4.7412937e-07),
    ),
    "gelu_tanh": _Gate(
        0.0272850156,
        0.12551107,
        (0.09319463, 0.0005372622, 6.100087e-06),
        (0.016347017, 0.00013073134, 4.1718047e-07),
    ),
}
