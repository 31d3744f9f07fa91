"""Convolution, of which dense and depthwise layers are cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from edgesift.model.ops.base import BaseOp, V, only
from edgesift.model.ops.weight_packing import StoredMask, StoredWeights, are_signs
from edgesift.model.tensor import Array, Shape, StoredArray, Tensor, check_array, check_scales, require
from edgesift.model.window import Window


@dataclass(frozen=True, kw_only=True, eq=False)
class Conv(BaseOp):
    """A convolution, or a dense layer where the window covers the input.

    `weights` is (outputs, rows, columns, inputs per group). In a float layer everything is plain float32. In
    an int8 layer the input is uint8, the bias is int32, and the input's scales are part of the weights: an
    output's real value is its weight scale × (bias + Σ weight × (input − zero point)).
    """

    kind: Literal["conv"] = "conv"
    weights: StoredWeights
    bias: StoredArray
    weight_scales: StoredArray | None = None
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    groups: int = 1
    centre: tuple[int, ...] | None = None
    """For an int8 layer on the image: each channel's pixel value that stands for zero and fills padding."""
    areas: StoredMask | None = None
    """(outputs, output rows, output columns, inputs): where each input map adds to each output map."""

    @property
    def is_float(self) -> bool:
        return self.weight_scales is None

    @property
    def is_binary(self) -> bool:
        return are_signs(self.weights)

    @property
    def is_sparse(self) -> bool:
        """Whether it was pruned. Rounding alone leaves far fewer zeros."""
        return self.areas is not None or 2 * int(np.count_nonzero(self.weights)) <= self.weights.size

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[3] == 1

    @property
    def window(self) -> Window:
        return Window((self.weights.shape[1], self.weights.shape[2]), self.stride, self.padding)

    def zero_points(self, source: Tensor) -> Array:
        """For each input channel, the stored value that stands for zero."""
        return np.broadcast_to(self.centre or source.encoding.zero_points, source.shape[2]).astype(np.int32)

    def zero_point_sums(self, source: Tensor, less: int = 0) -> Array:
        """(outputs, rows, columns): what each tap adds to a sum of zeros, as stored and with `less` off."""
        sums: Array = (self.weights * self.per_weight(self.zero_points(source) - less)).sum(axis=3)
        return sums

    def per_weight(self, by_input_channel: Array) -> Array:
        """Values by input channel, shaped to broadcast against the weights that read each channel."""
        by_group = np.broadcast_to(by_input_channel, self.groups * self.weights.shape[3]).reshape(
            self.groups, -1
        )
        return np.repeat(by_group, len(self.weights) // self.groups, axis=0)[:, None, None, :]

    def with_outputs(self, order: Array) -> Self:
        """With its outputs in another order, for a layer without groups or areas."""
        scales = None if self.weight_scales is None else self.weight_scales[order]
        return replace(self, weights=self.weights[order], bias=self.bias[order], weight_scales=scales)

    def accumulator_bound(self) -> Array:
        """For each output of an int8 layer, a bound on the size of its accumulator at any moment."""
        magnitudes = np.abs(self.weights, dtype=np.int16).sum(axis=(1, 2, 3), dtype=np.int64)
        bound: Array = 255 * magnitudes + np.abs(self.bias, dtype=np.int64)
        return bound

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        return values[0] * self.in_units(1.0 if self.weight_scales is None else self.weight_scales)

    def output_shape(self, *inputs: Tensor) -> Shape:
        source = only(inputs)
        shape = self.weights.shape
        require(len(shape) == 4 and self.weights.size, f"weights must have four non-empty axes, not {shape}")
        require(
            self.groups >= 1 and shape[0] % self.groups == 0 and shape[3] * self.groups == source.shape[2],
            f"weights of {shape} in {self.groups} groups do not fit {source.shape[2]} input channels",
        )
        check_array("weights", self.weights, "float32" if self.is_float else "int8", shape)
        check_array("bias", self.bias, "float32" if self.is_float else "int32", shape[:1])
        if self.weight_scales is None:
            require(source.encoding.is_plain_float, "float weights need an unscaled float input")
        else:
            require(not source.encoding.is_float, "int8 weights need a uint8 input")
            check_scales("weight scales", self.weight_scales, shape[:1])
            bound = self.accumulator_bound().max()
            require(bound < 2**31, f"an accumulator could reach {bound}, past the range of int32")
        if self.centre is not None:
            require(source.is_picture, "only a layer that reads the image may have a centre")
            require(
                len(self.centre) == source.shape[2] and all(0 <= value <= 255 for value in self.centre),
                f"the centre must be one pixel value for each channel, not {self.centre}",
            )
        positions = self.window.positions(source.shape)
        if self.areas is not None:
            require((self.stride, self.groups) == ((1, 1), 1), "a layer with areas takes no stride or groups")
            check_array("areas", self.areas, "bool", (shape[0], *positions, shape[3]))
        return (*positions, shape[0])
