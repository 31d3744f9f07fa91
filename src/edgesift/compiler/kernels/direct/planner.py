"""Plans a direct convolution: its dot product, its register tiling and its packed weights."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from edgesift.compiler.ir.layout import Constants, Layout, padded, round_up
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner
from edgesift.compiler.kernels.direct.loop_nest import DirectKernel
from edgesift.compiler.kernels.direct.microkernels import DepthwiseMicrokernel, GemmMicrokernel, Microkernel
from edgesift.compiler.kernels.tiling import choose_tiling
from edgesift.model import Array
from edgesift.model.saturation import WORD_BYTES


class DirectPlanner(ConvPlanner):
    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        return layer.op.areas is None

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, op, target = layer, layer.op, layer.target
        self._channels = round_up(len(op.weights), target.lanes)
        # Without vectors, groups cost nothing, and int8 layers need not multiply in floats.
        self._depthwise = op.is_depthwise and (
            op.is_float
            or (target.lanes > 1 and op.accumulator_bound().max() < DepthwiseMicrokernel.EXACT_BELOW)
        )
        # The image's few channels lie packed, so a whole row of taps is read as one span.
        self._whole_rows = layer.source.is_picture and not self._depthwise
        if self._depthwise:
            cycles = partial(
                DepthwiseMicrokernel.cycles, width=op.window.size[1], stride=op.stride[1], target=target
            )
        else:
            self._spans, self._first_inputs = self._spans_of_blocks()
            products = (target.float_dot,) if op.is_float else target.int8_dots
            self._product = next(product for product in products if product.accepts(self._spans))
            cycles = partial(GemmMicrokernel.cycles, product=self._product, target=target)
        one_vector = op.groups > 1 and not self._depthwise
        self._tiling = choose_tiling(
            op.window,
            layer.source.shape,
            self._channels // target.lanes,
            layer.group.pooling,
            lambda tile: None if one_vector and tile.vectors > 1 else cycles(tile),
            skip="never" if self._whole_rows else "if it pays",
        )
        self.halo = self._tiling.halo
        steps = op.window.size[0] if self._depthwise else self._spans[0].nbytes // WORD_BYTES
        self.cycles = self._tiling.cycles * steps

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> DirectKernel:
        op, tiling, lanes = self._layer.op, self._tiling, self._layer.target.lanes
        geometry = lanes, tiling.tile.vectors, layouts[1], op.stride
        microkernel: Microkernel
        if self._depthwise:
            words = padded(op.weights.astype(np.float32), self._channels)
            microkernel = DepthwiseMicrokernel(*geometry, op.window.size[1])
            first_inputs = np.array(tiling.axes[2].starts()) * lanes
        else:
            words, first_inputs = self._spans.view(np.uint32), self._first_inputs
            microkernel = GemmMicrokernel(
                self._product, *geometry, words.shape[1] // op.window.size[0], words.shape[2]
            )
        biases = self._biases().astype(np.float32 if op.is_float or self._depthwise else np.int32)
        epilogue = self._layer.epilogue(layouts, constants)
        by_group = first_inputs if op.groups > 1 else None
        return DirectKernel.of(op.window, tiling, microkernel, epilogue, constants, words, biases, by_group)

    def _spans_of_blocks(self) -> tuple[Array, Array]:
        """Weights as (outputs, spans, values that fill whole words), and each vector's first input channel.

        With groups, a vector of outputs reads every channel that one of them needs, the rest with zeros.
        """
        op, lanes = self._layer.op, self._layer.target.lanes
        outputs, rows, columns, width = op.weights.shape
        weights, firsts = op.weights, np.zeros(self._channels // lanes, np.int64)
        if op.groups > 1:
            own_first = np.arange(outputs) // (outputs // op.groups) * width
            block = np.arange(outputs) // lanes
            widest = int((own_first - own_first[block * lanes]).max()) + width
            firsts = np.minimum(own_first[::lanes], self._layer.source.shape[2] - widest)
            weights = np.zeros((outputs, rows, columns, widest), op.weights.dtype)
            places = (own_first - firsts[block])[:, None, None, None] + np.arange(width)
            np.put_along_axis(weights, np.broadcast_to(places, op.weights.shape), op.weights, axis=3)
        whole_rows = self._whole_rows = self._whole_rows and weights.shape[3] == self._layer.source.shape[2]
        spans = weights.reshape(outputs, rows if whole_rows else rows * columns, -1)
        spans = padded(spans, round_up(spans.shape[2], WORD_BYTES // spans.itemsize), axis=2)
        return padded(spans, self._channels), firsts

    def _biases(self) -> Array:
        """Kernels multiply stored values, so the zero point of each computed tap comes off the bias."""
        op, offset = self._layer.op, 0 if self._depthwise else self._product.input_offset
        if (op.zero_points(self._layer.source) == offset).all():
            return padded(op.bias[None], self._channels, axis=1)
        by_tap = op.zero_point_sums(self._layer.source, offset)
        return padded(op.bias - self._tiling.border_sums(by_tap), self._channels, axis=1)
