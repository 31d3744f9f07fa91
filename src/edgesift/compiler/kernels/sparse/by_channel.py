"""The sparse kernel with outputs across the lanes, which suits dense layers and small maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from edgesift.compiler.ir.builder import F32, I32, Code, vector
from edgesift.compiler.ir.layout import Constants, Layout, padded, round_up
from edgesift.compiler.kernels.direct.loop_nest import pooled_floats
from edgesift.compiler.kernels.epilogue import Epilogue, trace
from edgesift.compiler.kernels.sparse.gather import NOWHERE, OneByOne, Shuffled, Steps
from edgesift.compiler.passes.fusion import Chain
from edgesift.compiler.targets import Target
from edgesift.model import Conv, Model, Window
from edgesift.model.saturation import WORD_BYTES

_CYCLES_A_BLOCK = 4


class SparsePlan:
    def __init__(self, model: Model, chain: Chain, op: Conv, target: Target) -> None:
        self._model, self._chain, self._op, self._target = model, chain, op, target
        self._source, self.halo = model.tensors[op.inputs[0]], op.padding
        self._fetch: OneByOne | Shuffled = OneByOne(target.lanes, op.is_float)
        if target.shuffle and not op.is_float:
            way = target.word_product
            self._fetch = Shuffled(target.lanes, way, target.shuffle, way.cycles + target.shuffle_cycles)
        channels = self._source.shape[2]
        pitch = channels if self._source.is_picture else round_up(channels, target.lanes)
        counts, _ = self._steps(Layout(self._source.shape, op.is_float, pitch, self.halo))
        rows, columns, _ = model.tensors[op.name].shape
        self.cycles = rows * columns * float((counts * self._fetch.cycles + _CYCLES_A_BLOCK).sum())

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> "SparseKernel":
        op = self._op
        counts, tables = self._steps(layouts[1])
        bias = op.bias - op.zero_point_sums(self._source, self._fetch.input_offset).sum(axis=(1, 2))
        return SparseKernel(
            self._fetch,
            op.window,
            self._chain.pooling,
            trace(self._model, self._chain, layouts, constants, self._target),
            biases=constants.add(padded(bias.astype(op.bias.dtype), len(counts) * self._target.lanes)),
            bounds=constants.add(np.cumsum([0, *counts], dtype=np.int32)),
            tables=tuple((constants.add(table), table[0].nbytes) for table in tables),
        )

    def _steps(self, source: Layout) -> Steps:
        weights, lanes = self._op.weights, self._target.lanes
        output, row, column, channel = places = weights.nonzero()
        rank = np.arange(len(output)) - np.searchsorted(output, output)
        shape = round_up(len(weights), lanes), rank.max(initial=0) + 1 + WORD_BYTES
        offsets, values = np.full(shape, NOWHERE, np.int32), np.zeros(shape, np.float32)
        offsets[output, rank] = (
            row * source.row_bytes + column * source.pixel_bytes + channel * source.value_bytes
        )
        values[output, rank] = weights[places]
        return self._fetch.steps(*(each.reshape(-1, lanes, shape[1]) for each in (offsets, values)))


@dataclass(frozen=True)
class SparseKernel:
    fetch: OneByOne | Shuffled
    window: Window
    pooling: tuple[int, int]
    epilogue: Epilogue
    biases: int
    bounds: int
    """The offset of a table of each block's first step."""
    tables: tuple[tuple[int, int], ...]
    """Each one's offset, and its bytes for a step."""

    workspace_bytes = 0

    @property
    def label(self) -> str:
        return f"sparse {self.fetch.name}, {self.epilogue.lanes} outputs"

    def emit(self, code: Code) -> None:
        constants, _, pixels, *_ = code.arguments
        window, source, lanes = self.window, self.epilogue.inputs[0], self.epilogue.lanes
        rows, columns, channels = self.epilogue.output.shape
        with code.loop(rows) as row, code.loop(columns) as column, code.loop(-(-channels // lanes)) as block:
            top, left = (
                code.linear(index, self.pooling[axis] * window.stride[axis], -window.padding[axis])
                for axis, index in enumerate((row, column))
            )
            corner, channel = source.address(code, pixels, top, left), code.linear(block, lanes)
            bias = code.load(
                vector(F32 if source.is_float else I32, lanes), code.at(constants, self.biases, (channel, 4))
            )
            totals = {(y, x, 0): bias for y, x in product(*map(range, self.pooling))}
            first, last = (code.entry(code.at(constants, self.bounds), block, field=end) for end in (0, 1))
            with code.loop(last, totals, first) as step:
                entries = [code.at(constants, table, (step, size)) for table, size in self.tables]
                for (y, x, _), total in totals.items():
                    pixel = code.at(corner, source.offset(y * window.stride[0], x * window.stride[1]))
                    totals[y, x, 0] = self.fetch.add(code, total, pixel, entries)
            self.epilogue.emit(code, row, column, channel, pooled_floats(code, totals, self.pooling))
