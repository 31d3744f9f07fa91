"""Binary layers in the loop nest. A sum is Σ level × (taps − 2 × the bits that differ)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgesift.compiler.ir.bit_layout import BitLayout
from edgesift.compiler.ir.builder import I16, Code, Index, Value
from edgesift.compiler.ir.layout import NO_HALO, Constants, Layout, in_blocks, padded, round_up
from edgesift.compiler.isa.popcount import Count
from edgesift.compiler.kernels.direct.loop_nest import ConvKernel
from edgesift.compiler.kernels.direct.microkernels import DenseTaps
from edgesift.compiler.kernels.epilogue import Place, trace
from edgesift.compiler.kernels.tiling import choose_tiling
from edgesift.compiler.passes.fusion import Chain
from edgesift.compiler.targets import Target
from edgesift.model import Conv, Model

_WIDEST_PADDING = 3
"""Taps on padding are skipped, since no bit stands for zero, and each kind of border takes its own code."""
_WORDS_TO_SETTLE = 3
"""What moving a span's counts into the sums costs."""


class BinaryPlan:
    halo = NO_HALO

    @staticmethod
    def suits(model: Model, op: Conv) -> bool:
        """A tensor is either bits or bytes, so all of its readers must take bits."""
        return all(
            isinstance(reader, Conv)
            and not reader.is_float
            and model.input_levels(reader)
            and reader.groups == 1
            and reader.areas is None
            and max(reader.padding) <= _WIDEST_PADDING
            for reader in model.readers[op.inputs[0]]
        )

    def __init__(self, model: Model, chain: Chain, op: Conv, target: Target) -> None:
        self._model, self._chain, self._op, self._target = model, chain, op, target
        self._channels = round_up(len(op.weights), target.lanes)
        self._levels, shape = model.input_levels(op), model.tensors[op.inputs[0]].shape
        self.source = BitLayout.of(shape, len(self._levels), target.count.bits_per_byte)
        self._tiling = choose_tiling(
            op.window,
            shape,
            self._channels // target.lanes,
            chain.pooling,
            partial(DenseTaps.cycles, product=target.count, target=target),
            skip="always",
        )
        rows, columns = op.window.size
        steps = rows * (columns * self.source.pixel_bytes // 4 + _WORDS_TO_SETTLE)
        self.cycles = self._tiling.cycles * len(self._levels) * steps

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> ConvKernel:
        op, tiling, lanes, count = self._op, self._tiling, self._target.lanes, self._target.count
        output, source, levels, tile = layouts[0], self.source, self._levels, tiling.tile
        words = padded(source.packed(op.weights > 0, lanes), self._channels)
        all_alike = np.full(op.weights.shape[:3], sum(levels) * source.shape[2])
        biases = padded(op.bias + tiling.border_sums(all_alike), self._channels, axis=1)
        return ConvKernel(
            label=f"{count.name}, tile {tile.rows}×{tile.columns}×{tile.vectors * lanes}",
            window=op.window,
            tiling=tiling,
            taps=BitTaps(
                count, lanes, tile.vectors, source, op.stride, words.shape[2], words.shape[3], levels
            ),
            epilogue=trace(self._model, self._chain, layouts, constants, self._target),
            biases=constants.add(biases.astype(np.int32)),
            bias_by_border=len(biases) > 1,
            first_inputs=None,
            weights=constants.add(in_blocks(words, tiling.axes[2].starts(), tile.vectors, lanes)),
            channels_outermost=words.nbytes > source.size + output.size,
        )


@dataclass(frozen=True)
class BitTaps(DenseTaps):
    """One pass over a span for each level. Only the counts stay in registers meanwhile."""

    product: Count
    source: BitLayout
    levels: tuple[int, ...]

    def _add_span(
        self, code: Code, totals: dict[Place, Value], pixels: Value, weights: Value, words: int
    ) -> None:
        count = self.product
        with code.loop(len(self.levels), totals) as level:
            plane = code.at(pixels, (level, self.source.plane_bytes))
            for start, length in code.pieces(words, count.most_words, totals):
                counts = dict.fromkeys(totals, count.none(self.lanes))
                with code.loop(length, counts) as index:
                    word = code.sum(start, index)
                    self._add_run(
                        code, counts, code.at(plane, (word, 4)), code.at(weights, (word, self._step_bytes)), 1
                    )
                factor = self._factor(code, level)
                for place, total in totals.items():
                    totals[place] = count.settle(code, total, counts[place], factor)

    def _factor(self, code: Code, level: Index) -> Value:
        factor = I16(-2 * self.levels[0])
        for index, size in enumerate(self.levels[1:], 1):
            factor = code.ir.select(
                code.ir.icmp_signed("==", level, code.index(index)), I16(-2 * size), factor
            )
        return code.everywhere(factor, 2 * self.lanes)
