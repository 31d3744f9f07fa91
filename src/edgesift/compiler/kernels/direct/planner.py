"""Prepares a convolution for the loop nest: its inner product, its tiling and its packed weights."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from edgesift.compiler.ir.layout import Constants, Layout, in_blocks, padded, round_up
from edgesift.compiler.kernels.binary import BinaryPlan
from edgesift.compiler.kernels.direct.loop_nest import ConvKernel, Taps
from edgesift.compiler.kernels.direct.microkernels import DenseTaps, DepthwiseTaps
from edgesift.compiler.kernels.epilogue import trace
from edgesift.compiler.kernels.sparse.by_channel import SparsePlan
from edgesift.compiler.kernels.sparse.by_pixel_packing import PlanesPlan
from edgesift.compiler.kernels.sparse.csr import ListedPlan
from edgesift.compiler.kernels.tiling import choose_tiling
from edgesift.compiler.kernels.winograd import WinogradPlan
from edgesift.compiler.passes.fusion import Chain
from edgesift.compiler.targets import Target
from edgesift.model import Array, Conv, Model
from edgesift.model.saturation import WORD_BYTES


def plan_conv(model: Model, chain: Chain, op: Conv, target: Target) -> "Plan":
    """The choices that come before memory is laid out, since they settle the halo that the input needs."""
    if target.lanes == 1 and ListedPlan.suits(op):
        return ListedPlan(model, chain, op, target)
    if op.areas is not None:
        return PlanesPlan(model, chain, op, target)
    plans: list[Plan] = []
    if op.is_sparse and op.groups == 1 and target.lanes > 1:
        plans.append(SparsePlan(model, chain, op, target))
        if op.stride == (1, 1) and not model.is_dense(op):
            plans.append(PlanesPlan(model, chain, op, target))
    if BinaryPlan.suits(model, op):
        plans.append(BinaryPlan(model, chain, op, target))
        # Bytes are in the running only where they can be quicker, no other layer shares the choice, and
        # there is no microcontroller's flash to fill.
        is_shared = len(model.readers[op.inputs[0]]) > 1
        if len(model.input_levels(op)) == 1 or is_shared or model.is_dense(op) or target.lanes == 1:
            return plans[0]
    plans.append(DirectPlan(model, chain, op, target))
    if target.winograd and WinogradPlan.suits(model, chain, op):
        plans.append(WinogradPlan(model, chain, op, target))
    return min(plans, key=lambda plan: plan.cycles) if len(plans) > 1 else plans[0]


class DirectPlan:
    def __init__(self, model: Model, chain: Chain, op: Conv, target: Target) -> None:
        self._model, self._chain, self._op, self._target = model, chain, op, target
        self._source = model.tensors[op.inputs[0]]
        self._channels = round_up(len(op.weights), target.lanes)
        # Without vectors, groups cost nothing, and int8 layers need not multiply in floats.
        self._depthwise = op.is_depthwise and (
            op.is_float or (target.lanes > 1 and op.reach().max() < DepthwiseTaps.EXACT_BELOW)
        )
        # The image's few channels lie packed, so a whole row of taps is read as one span.
        self._whole_rows = model.tensors[op.inputs[0]].is_picture and not self._depthwise
        if self._depthwise:
            cycles = partial(
                DepthwiseTaps.cycles, width=op.window.size[1], stride=op.stride[1], target=target
            )
        else:
            self._spans, self._first_inputs = self._spans_of_blocks()
            products = (target.floats,) if op.is_float else target.byte_products
            self._product = next(product for product in products if product.accepts(self._spans))
            cycles = partial(DenseTaps.cycles, product=self._product, target=target)
        one_vector = op.groups > 1 and not self._depthwise
        self.tiling = choose_tiling(
            op.window,
            self._source.shape,
            self._channels // target.lanes,
            chain.pooling,
            lambda tile: None if one_vector and tile.vectors > 1 else cycles(tile),
            skip="never" if self._whole_rows else "if it pays",
        )
        self.halo = self.tiling.halo

    @property
    def cycles(self) -> float:
        if self._depthwise:
            return self.tiling.cycles * self._op.window.size[0]
        return self.tiling.cycles * (self._spans.nbytes // len(self._spans) // WORD_BYTES)

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> ConvKernel:
        op, tile, lanes = self._op, self.tiling.tile, self._target.lanes
        output, source = layouts[:2]

        epilogue = trace(self._model, self._chain, layouts, constants, self._target)
        taps: Taps
        if self._depthwise:
            name = "depthwise"
            taps = DepthwiseTaps(lanes, tile.vectors, source, op.stride, op.window.size[1])
            words = padded(op.weights.astype(np.float32), self._channels)
            first_inputs = np.array(self.tiling.axes[2].starts()) * lanes
        else:
            name = self._product.name
            words = self._spans.view(np.uint32)
            taps = DenseTaps(
                self._product,
                lanes,
                tile.vectors,
                source,
                op.stride,
                words.shape[1] // op.window.size[0],
                words.shape[2],
            )
            first_inputs = self._first_inputs
        biases = self._biases()
        return ConvKernel(
            label=f"{name}, tile {tile.rows}×{tile.columns}×{tile.vectors * lanes}",
            window=op.window,
            tiling=self.tiling,
            taps=taps,
            epilogue=epilogue,
            biases=constants.add(biases.astype(np.float32 if op.is_float or self._depthwise else np.int32)),
            bias_by_border=len(biases) > 1,
            first_inputs=constants.add(first_inputs.astype(np.int32)) if op.groups > 1 else None,
            weights=constants.add(in_blocks(words, self.tiling.axes[2].starts(), tile.vectors, lanes)),
            # The larger of weights and activations should pass through the cache only once.
            channels_outermost=words.nbytes > source.size + output.size,
        )

    def _spans_of_blocks(self) -> tuple[Array, Array]:
        """Weights as (outputs, spans, values that fill whole words), and each vector's first input channel.

        With groups, a vector of outputs reads every channel that one of them needs, the rest with zeros.
        """
        op, lanes = self._op, self._target.lanes
        outputs, rows, columns, width = op.weights.shape
        weights, firsts = op.weights, np.zeros(self._channels // lanes, np.int64)
        if op.groups > 1:
            own_first = np.arange(outputs) // (outputs // op.groups) * width
            block = np.arange(outputs) // lanes
            widest = int((own_first - own_first[block * lanes]).max()) + width
            firsts = np.minimum(own_first[::lanes], self._source.shape[2] - widest)
            weights = np.zeros((outputs, rows, columns, widest), op.weights.dtype)
            places = (own_first - firsts[block])[:, None, None, None] + np.arange(width)
            np.put_along_axis(weights, np.broadcast_to(places, op.weights.shape), op.weights, axis=3)
        whole_rows = self._whole_rows = self._whole_rows and weights.shape[3] == self._source.shape[2]
        spans = weights.reshape(outputs, rows if whole_rows else rows * columns, -1)
        spans = padded(spans, round_up(spans.shape[2], WORD_BYTES // spans.itemsize), axis=2)
        return padded(spans, self._channels), firsts

    def _biases(self) -> Array:
        """Kernels multiply stored values, so the zero point of each computed tap comes off the bias."""
        op, offset = self._op, 0 if self._depthwise else self._product.input_offset
        if (op.zero_points(self._source) == offset).all():
            return padded(op.bias[None], self._channels, axis=1)
        by_tap = op.zero_point_sums(self._source, offset)
        return padded(op.bias - self.tiling.border_sums(by_tap), self._channels, axis=1)


Plan: TypeAlias = BinaryPlan | DirectPlan | ListedPlan | PlanesPlan | SparsePlan | WinogradPlan
