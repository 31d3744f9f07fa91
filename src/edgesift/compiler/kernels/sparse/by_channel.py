"""The sparse kernel vectorised over output channels, which suits dense layers and small maps."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from edgesift.compiler.ir.builder import F32, I32, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, Layout, padded, round_up
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner, LayerKernel
from edgesift.compiler.kernels.epilogue import Epilogue, Place, Sums
from edgesift.compiler.kernels.sparse.gather import NO_OFFSET, ScalarGather, ShuffleGather, Steps
from edgesift.model import Window
from edgesift.model.saturation import WORD_BYTES

_CYCLES_A_BLOCK = 4


class ByChannelPlanner(ConvPlanner):
    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        return layer.op.is_sparse and layer.op.groups == 1 and layer.op.areas is None

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, op, target = layer, layer.op, layer.target
        source, self.halo = layer.source, op.padding
        self._gather: ScalarGather | ShuffleGather = ScalarGather(target.lanes, op.is_float)
        if target.shuffle and not op.is_float:
            dot = target.one_word_dot
            self._gather = ShuffleGather(
                target.lanes, dot, target.shuffle, dot.cycles + target.shuffle_cycles
            )
        channels = source.shape[2]
        pitch = channels if source.is_picture else round_up(channels, target.lanes)
        counts, _ = self._steps(Layout(source.shape, op.is_float, pitch, self.halo))
        rows, columns, _ = layer.model.tensors[op.name].shape
        self.cycles = rows * columns * float((counts * self._gather.cycles + _CYCLES_A_BLOCK).sum())

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> "ByChannelKernel":
        op = self._layer.op
        counts, tables = self._steps(layouts[1])
        bias = op.bias - op.zero_point_sums(self._layer.source, self._gather.input_offset).sum(axis=(1, 2))
        return ByChannelKernel(
            op.window,
            self._layer.epilogue(layouts, constants),
            biases=constants.add(padded(bias.astype(op.bias.dtype), len(counts) * self._layer.target.lanes)),
            bounds=constants.add(np.cumsum([0, *counts], dtype=np.int32)),
            gather=self._gather,
            tables=tuple((constants.add(table), table[0].nbytes) for table in tables),
        )

    def _steps(self, source: Layout) -> Steps:
        weights, lanes = self._layer.op.weights, self._layer.target.lanes
        output, row, column, channel = places = weights.nonzero()
        rank = np.arange(len(output)) - np.searchsorted(output, output)
        shape = round_up(len(weights), lanes), rank.max(initial=0) + 1 + WORD_BYTES
        offsets, values = np.full(shape, NO_OFFSET, np.int32), np.zeros(shape, np.float32)
        offsets[output, rank] = source.offset(row, column, channel)
        values[output, rank] = weights[places]
        return self._gather.steps(*(each.reshape(-1, lanes, shape[1]) for each in (offsets, values)))


@dataclass(frozen=True)
class SparseLoopNest(LayerKernel):
    """For each output pixel and block of channels, a loop over that block's steps."""

    window: Window
    epilogue: Epilogue
    biases: int
    bounds: int
    """The offset of a table of each block's first step."""

    def emit(self, code: Code) -> None:
        constants, _, pixels, *_ = code.arguments
        source, lanes = self.epilogue.inputs[0], self.epilogue.lanes
        rows, columns, channels = self.epilogue.output.shape
        with code.loop(rows) as row, code.loop(columns) as column, code.loop(-(-channels // lanes)) as block:
            corner = source.window_corner(code, pixels, self.window, self.epilogue.pooling, (row, column, 0))
            channel = code.linear(block, lanes)
            totals = self._starting_at(code, self.biases, channel)
            first, last = (code.entry(code.at(constants, self.bounds), block, field=end) for end in (0, 1))
            with code.loop(last, totals, first) as step:
                self._add_step(code, totals, corner, step, (row, column))
            self.epilogue.emit_sums(code, row, column, channel, totals)

    def _starting_at(self, code: Code, table: int, index: Index) -> Sums:
        kind = vector(F32 if self.epilogue.inputs[0].is_float else I32, self.epilogue.lanes)
        start = code.load(kind, code.at(code.arguments[0], table, (index, 4)))
        return {(y, x, 0): start for y, x in product(*map(range, self.epilogue.pooling))}

    def _input(self, code: Code, corner: Value, place: Place) -> Value:
        down, across = self.window.stride
        return code.at(corner, self.epilogue.inputs[0].offset(place[0] * down, place[1] * across))

    @abstractmethod
    def _add_step(self, code: Code, totals: Sums, corner: Value, step: Index, at: Sequence[Index]) -> None:
        """Update the `totals` of the output pixel `at`, whose first tap is at `corner`."""


@dataclass(frozen=True)
class ByChannelKernel(SparseLoopNest):
    gather: ScalarGather | ShuffleGather
    tables: tuple[tuple[int, int], ...]
    """Each one's offset, and its bytes for a step."""

    @property
    def kind(self) -> str:
        return f"sparse {self.gather.kind}"

    @property
    def label(self) -> str:
        return f"{self.kind}, {self.epilogue.lanes} outputs"

    def _add_step(self, code: Code, totals: Sums, corner: Value, step: Index, at: Sequence[Index]) -> None:
        entries = [code.at(code.arguments[0], table, (step, size)) for table, size in self.tables]
        for place, total in totals.items():
            totals[place] = self.gather.add(code, total, self._input(code, corner, place), entries)
