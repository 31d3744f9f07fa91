"""The kernel that downscales the caller's image into scratch memory, by area averaging."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I32, ROUNDER, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, Layout
from edgesift.compiler.kernels.base import LayerKernel
from edgesift.model import Resize, Shape

_LANES = 4
_MOST_UNROLLED = 4


@dataclass(frozen=True)
class _Taps:
    """A table among the constants. For each new pixel along an axis: its first old pixel, then weights."""

    offset: int
    count: int

    def entry(self, code: Code, position: Index) -> Value:
        return code.at(code.arguments[0], self.offset, (position, 4 * (1 + self.count)))


@dataclass(frozen=True)
class ResizeKernel(LayerKernel):
    source: Shape
    output: Layout
    rows: _Taps
    columns: _Taps
    share: float

    kind = "area means"

    @classmethod
    def of(cls, op: Resize, source: Shape, output: Layout, constants: Constants) -> Self:
        tables = []
        for axis in (0, 1):
            overlaps = op.overlaps(source, axis)
            count = int(np.count_nonzero(overlaps, axis=1).max())
            firsts = np.minimum((overlaps > 0).argmax(axis=1), source[axis] - count)[:, None]
            table = np.hstack([firsts, np.take_along_axis(overlaps, firsts + np.arange(count), axis=1)])
            tables.append(_Taps(constants.add(table.astype(np.int32)), count))
        return cls(source, output, tables[0], tables[1], float(op.share(source)))

    def emit(self, code: Code) -> None:
        rows, columns, channels = self.output.shape
        floats, integers = vector(F32, _LANES), vector(I32, _LANES)
        with code.loop(rows) as row, code.loop(columns) as column:
            down, across = self.rows.entry(code, row), self.columns.entry(code, column)
            top, left = (code.entry(entry, 0) for entry in (down, across))
            corner = code.at(code.arguments[2], (top, self.source[1] * channels), (left, channels))
            state = {"sum": integers(None)}
            with code.loop(self.rows.count, state) as y:
                line = self._line(code, code.at(corner, (y, self.source[1] * channels)), across)
                weight = code.broadcast(I32, code.at(down, 4, (y, 4)), _LANES)
                state["sum"] = code.ir.add(state["sum"], code.ir.mul(line, weight))
            mean = code.ir.fmul(code.ir.sitofp(state["sum"], floats), floats([self.share] * _LANES))
            # The sum's lowest byte is then the nearest whole number.
            rounded = code.ir.fadd(mean, floats([float(ROUNDER)] * _LANES))
            pixel = code.shuffle(code.ir.bitcast(rounded, vector(I8, 4 * _LANES)), range(0, 4 * channels, 4))
            code.store(pixel, self.output.address(code, code.arguments[1], row, column))

    def _line(self, code: Code, start: Value, weights: Value) -> Value:
        channels, integers = self.source[2], vector(I32, _LANES)
        state = {"sum": integers(None)}

        def add(x: Index) -> None:
            # Only the pixel's own bytes, since the caller's array may end with it.
            pixel = code.load(vector(I8, channels), code.at(start, (x, channels)))
            values = code.ir.zext(code.shuffle(pixel, [lane % channels for lane in range(_LANES)]), integers)
            weight = code.broadcast(I32, code.at(weights, 4, (x, 4)), _LANES)
            state["sum"] = code.ir.add(state["sum"], code.ir.mul(values, weight))

        if self.columns.count <= _MOST_UNROLLED:
            for tap in range(self.columns.count):
                add(tap)
        else:
            with code.loop(self.columns.count, state) as index:
                add(index)
        return state["sum"]
