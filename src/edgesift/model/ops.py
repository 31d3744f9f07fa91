"""The ops of a graph: their settings, their rules and the constants that their arithmetic uses.

Each op works out a float32 value in the units of its output's encoding, which the interpreter then stores.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from edgesift.model.tensor import (
    FLOAT,
    MAX_SCALE,
    MIN_SCALE,
    Array,
    Encoding,
    Shape,
    StoredArray,
    Tensor,
    require,
)
from edgesift.model.window import Window

IMAGE = "image"
"""The name of the model's uint8 input."""


class Values(Protocol):
    """float32 values: an array in the interpreter, a traced formula in the compiler.

    An elementwise op's `apply` takes its inputs with their zero points removed, and uses only these steps.
    """

    def __add__(self, other: Any, /) -> Self: ...
    def __mul__(self, other: Any, /) -> Self: ...
    def clip(self, low: Any, high: Any, /) -> Self: ...


V = TypeVar("V", bound=Values)


@dataclass(frozen=True, kw_only=True, eq=False)
class BaseOp(ABC):
    name: str
    """Also the name of the tensor that the op writes."""
    inputs: tuple[str, ...]
    encoding: Encoding = FLOAT

    @abstractmethod
    def output_shape(self, *inputs: Tensor) -> Shape:
        """The output's shape. Raises ModelError if the op cannot run on these inputs."""

    def rescaling(self, source: Tensor) -> np.float32:
        """The factor from an input's units to the output's."""
        return np.float32(source.encoding.scale / self.encoding.scale)


@dataclass(frozen=True, kw_only=True, eq=False)
class Conv(BaseOp):
    """A convolution, or a dense layer where the window covers the input.

    `weights` is (outputs, rows, columns, inputs per group). With int8 weights the input is uint8, the bias is
    int32 in the accumulator's units, and `weight_scales` has one scale per output. Otherwise all is float32.
    """

    kind: Literal["conv"] = "conv"
    weights: StoredArray
    bias: StoredArray
    weight_scales: StoredArray | None = None
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    groups: int = 1
    centre: tuple[int, ...] | None = None
    """For an int8 layer on the image: each channel's pixel value that stands for zero, and so fills padding."""

    @property
    def is_float(self) -> bool:
        return self.weight_scales is None

    @property
    def window(self) -> Window:
        return Window((self.weights.shape[1], self.weights.shape[2]), self.stride, self.padding)

    def zero_points(self, source: Tensor) -> Array:
        """For each input channel, the stored value that stands for zero."""
        return np.array(self.centre or [source.encoding.zero_point] * source.shape[2], np.int32)

    def per_weight(self, by_input_channel: Array) -> Array:
        """One value for each input channel, shaped to broadcast against the weights that read that channel."""
        by_output = np.repeat(
            by_input_channel.reshape(self.groups, -1), len(self.weights) // self.groups, axis=0
        )
        return by_output[:, None, None, :]

    def multipliers(self, source: Tensor) -> Array:
        """For each output channel, the factor from the accumulator's units to the output's."""
        scales = np.ones(len(self.weights)) if self.weight_scales is None else self.weight_scales
        return (scales.astype(np.float64) * source.encoding.scale / self.encoding.scale).astype(np.float32)

    def reach(self) -> Array:
        """For each output of an int8 layer, a bound on the size of its accumulator at any moment."""
        magnitudes = np.abs(self.weights, dtype=np.int16).sum(axis=(1, 2, 3), dtype=np.int64)
        reach: Array = 255 * magnitudes + np.abs(self.bias, dtype=np.int64)
        return reach

    def output_shape(self, *inputs: Tensor) -> Shape:
        source = _only(inputs)
        shape = self.weights.shape
        require(len(shape) == 4 and self.weights.size, f"weights must have four non-empty axes, not {shape}")
        require(
            self.groups >= 1 and shape[0] % self.groups == 0 and shape[3] * self.groups == source.shape[2],
            f"weights of {shape} in {self.groups} groups do not fit {source.shape[2]} input channels",
        )
        require(
            source.encoding.is_float == self.is_float, "int8 weights need uint8 input, and float need float"
        )
        if self.weight_scales is None:
            _check_array("weights", self.weights, "float32", shape)
            _check_array("bias", self.bias, "float32", shape[:1])
        else:
            self._check_integers(self.weight_scales)
        if self.centre is not None:
            require(self.inputs == (IMAGE,), "only a layer that reads the image may have a centre")
            require(
                len(self.centre) == source.shape[2] and all(0 <= value <= 255 for value in self.centre),
                f"the centre must be one pixel value for each channel, not {self.centre}",
            )
        return (*self.window.positions(source.shape), shape[0])

    def _check_integers(self, scales: Array) -> None:
        outputs = len(self.weights)
        _check_array("weights", self.weights, "int8", self.weights.shape)
        _check_array("bias", self.bias, "int32", (outputs,))
        _check_array("weight scales", scales, "float32", (outputs,))
        require(MIN_SCALE <= scales.min() <= scales.max() <= MAX_SCALE, "weight scales must be 2^-30 to 2^30")
        reach = self.reach().max()
        require(reach < 2**31, f"an accumulator could reach {reach}, past the range of int32")


@dataclass(frozen=True, kw_only=True, eq=False)
class Add(BaseOp):
    kind: Literal["add"] = "add"

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        return values[0] * self.rescaling(sources[0]) + values[1] * self.rescaling(sources[1])

    def output_shape(self, *inputs: Tensor) -> Shape:
        shapes = [tensor.shape for tensor in inputs]
        require(len(shapes) == 2 and shapes[0] == shapes[1], f"needs two inputs of one shape, not {shapes}")
        return shapes[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class Affine(BaseOp):
    """x × gain + offset for each channel: the image's normalisation, or a batch norm that could not fold."""

    kind: Literal["affine"] = "affine"
    gain: StoredArray
    offset: StoredArray

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        gain = self.gain.astype(np.float64) * sources[0].encoding.scale / self.encoding.scale
        offset = self.offset.astype(np.float64) / self.encoding.scale
        return values[0] * gain.astype(np.float32) + offset.astype(np.float32)

    def output_shape(self, *inputs: Tensor) -> Shape:
        shape = _only(inputs).shape
        _check_array("gain", self.gain, "float32", shape[2:])
        _check_array("offset", self.offset, "float32", shape[2:])
        return shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Relu(BaseOp):
    """max(x, 0), and no more than `ceiling` if there is one: 6 gives ReLU6."""

    kind: Literal["relu"] = "relu"
    ceiling: float | None = None

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        highest = np.inf if self.ceiling is None else self.ceiling / self.encoding.scale
        return (values[0] * self.rescaling(sources[0])).clip(np.float32(0), np.float32(highest))

    def output_shape(self, *inputs: Tensor) -> Shape:
        require(
            self.ceiling is None or MIN_SCALE <= self.ceiling <= MAX_SCALE,
            f"the ceiling must be 2^-30 to 2^30, not {self.ceiling}",
        )
        return _only(inputs).shape


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxPool(BaseOp):
    """The largest value in each window. Padding never wins."""

    kind: Literal["max_pool"] = "max_pool"
    window: Window

    def output_shape(self, *inputs: Tensor) -> Shape:
        source = _only(inputs)
        return (*self.window.positions(source.shape), source.shape[2])


@dataclass(frozen=True, kw_only=True, eq=False)
class AveragePool(BaseOp):
    """The mean of each window, with padding counted as zeros or left out."""

    kind: Literal["average_pool"] = "average_pool"
    window: Window
    count_padding: bool = True

    def multipliers(self, source: Tensor) -> Array:
        """For each output position, the factor from a window's sum to the output's units."""
        areas = self.window.areas_inside(source.shape)
        if self.count_padding:
            areas = np.full_like(areas, math.prod(self.window.size))
        multipliers: Array = (source.encoding.scale / self.encoding.scale / areas).astype(np.float32)
        return multipliers

    def output_shape(self, *inputs: Tensor) -> Shape:
        source = _only(inputs)
        return (*self.window.positions(source.shape), source.shape[2])


Elementwise: TypeAlias = Add | Affine | Relu
Pool: TypeAlias = MaxPool | AveragePool
Op: TypeAlias = Conv | Elementwise | Pool


def _only(inputs: tuple[Tensor, ...]) -> Tensor:
    require(len(inputs) == 1, f"needs one input, not {len(inputs)}")
    return inputs[0]


def _check_array(what: str, array: Array, dtype: str, shape: tuple[int, ...]) -> None:
    require(
        array.dtype == dtype and array.shape == shape,
        f"{what} must be {dtype} of shape {shape}, not {array.dtype} of {array.shape}",
    )
    require(dtype != "float32" or np.isfinite(array).all(), f"{what} must be finite")
