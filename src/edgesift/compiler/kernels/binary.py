"""XNOR-popcount convolution in the direct loop nest. A sum is Σ level × (taps − 2 × the bits that differ)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgesift.compiler.ir.bit_layout import BitLayout
from edgesift.compiler.ir.builder import I16, Code, Index, Value
from edgesift.compiler.ir.layout import NO_HALO, Constants, Halo, Layout, padded, round_up
from edgesift.compiler.isa.base import Popcount
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner
from edgesift.compiler.kernels.direct.loop_nest import DirectKernel
from edgesift.compiler.kernels.direct.microkernels import GemmMicrokernel
from edgesift.compiler.kernels.epilogue import Sums
from edgesift.compiler.kernels.tiling import choose_tiling
from edgesift.model import Conv

_WIDEST_PADDING = 3
"""Taps on padding are skipped, since no bit stands for zero, and each kind of border takes its own code."""
_WORDS_TO_FLUSH = 3
"""What moving a span's counts into the sums costs."""


class BinaryPlanner(ConvPlanner):
    halo: Halo = NO_HALO

    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        """A tensor is either bits or bytes, so all of its readers must take bits."""
        return all(
            isinstance(reader, Conv)
            and not reader.is_float
            and layer.model.input_levels(reader)
            and reader.groups == 1
            and reader.areas is None
            and max(reader.padding) <= _WIDEST_PADDING
            for reader in layer.model.readers[layer.op.inputs[0]]
        )

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, op, target = layer, layer.op, layer.target
        self._channels = round_up(len(op.weights), target.lanes)
        self._levels, shape = layer.model.input_levels(op), layer.source.shape
        self._source = BitLayout.of(shape, len(self._levels), target.popcount.bits_per_byte)
        self._tiling = choose_tiling(
            op.window,
            shape,
            self._channels // target.lanes,
            layer.group.pooling,
            partial(GemmMicrokernel.cycles, product=target.popcount, target=target),
            skip="always",
        )
        rows, columns = op.window.size
        steps = rows * (columns * self._source.pixel_bytes // 4 + _WORDS_TO_FLUSH)
        self.cycles = self._tiling.cycles * len(self._levels) * steps
        # Bytes compete only where they can be quicker, no other layer shares the choice, and there is no
        # microcontroller's flash to fill.
        is_shared = len(layer.model.readers[op.inputs[0]]) > 1
        self.is_required = (
            len(self._levels) == 1 or is_shared or layer.model.is_dense(op) or target.lanes == 1
        )

    def input_layout(self, layout: Layout) -> Layout:
        return self._source

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> DirectKernel:
        op, target, tiling, source = self._layer.op, self._layer.target, self._tiling, self._source
        words = padded(source.packed(op.weights > 0, target.lanes), self._channels)
        all_alike = np.full(op.weights.shape[:3], sum(self._levels) * source.shape[2])
        biases = padded(op.bias + tiling.border_sums(all_alike), self._channels, axis=1).astype(np.int32)
        geometry = target.lanes, tiling.tile.vectors, source, op.stride, words.shape[2], words.shape[3]
        microkernel = XnorMicrokernel(target.popcount, *geometry, self._levels)
        epilogue = self._layer.epilogue(layouts, constants)
        return DirectKernel.of(op.window, tiling, microkernel, epilogue, constants, words, biases)


@dataclass(frozen=True)
class XnorMicrokernel(GemmMicrokernel):
    """One pass over a span for each level. Only the counts stay in registers meanwhile."""

    product: Popcount
    source: BitLayout
    levels: tuple[int, ...]

    def _add_span(self, code: Code, totals: Sums, pixels: Value, weights: Value, words: int) -> None:
        popcount = self.product
        with code.loop(len(self.levels), totals) as level:
            plane = code.at(pixels, (level, self.source.plane_bytes))
            for start, length in code.chunks(words, popcount.most_words, totals):
                counts = dict.fromkeys(totals, popcount.zeros(self.lanes))
                with code.loop(length, counts) as index:
                    word = code.sum(start, index)
                    self._add_run(
                        code, counts, code.at(plane, (word, 4)), code.at(weights, (word, self._step_bytes)), 1
                    )
                factor = self._factor(code, level)
                for place, total in totals.items():
                    totals[place] = popcount.flush(code, total, counts[place], factor)

    def _factor(self, code: Code, level: Index) -> Value:
        factor = I16(-2 * self.levels[0])
        for index, size in enumerate(self.levels[1:], 1):
            factor = code.ir.select(
                code.ir.icmp_signed("==", level, code.index(index)), I16(-2 * size), factor
            )
        return code.splat(factor, 2 * self.lanes)
