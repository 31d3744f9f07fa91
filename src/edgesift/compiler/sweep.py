"""The kernel for chains with no convolution at their head: pooling, or elementwise ops on their own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from edgesift.compiler.code import F32, I8, I32, Code, Index, Value, vector
from edgesift.compiler.epilogue import Epilogue, trace
from edgesift.compiler.formula import Formula, Step, Term
from edgesift.compiler.fusion import Chain
from edgesift.compiler.layout import Constants, Layout
from edgesift.compiler.targets import Target
from edgesift.compiler.tiling import Axis
from edgesift.model import AveragePool, Model, Pool, Window


@dataclass(frozen=True)
class SweepKernel:
    label: str
    blocks: Axis
    epilogue: Epilogue
    window: Window | None
    averages: int | None
    """For average pooling: the offset of a table with each position's zero point total and multiplier."""

    workspace_bytes = 0

    def emit(self, code: Code) -> None:
        rows, columns, _ = self.epilogue.output.shape
        with code.loop(rows) as row, code.loop(columns) as column, code.loop(self.blocks.count) as block:
            channel = code.linear(self.blocks.start(code, block), self.epilogue.lanes)
            if self.window is None:
                heads = [None] * self.blocks.step
            elif self.averages is None:
                heads = self._largest(code, self.window, row, column, channel)
            else:
                entry = code.at(code.arguments[0], self.averages, (row, 8 * columns), (column, 8))
                heads = self._means(code, self.window, row, column, channel, entry)
            self.epilogue.emit(
                code, row, column, channel, {(0, 0, index): head for index, head in enumerate(heads)}
            )

    def _largest(self, code: Code, window: Window, row: Index, column: Index, channel: Index) -> list[Value]:
        lanes, source = self.epilogue.lanes, self.epilogue.inputs[0]
        kind = vector(F32 if source.is_float else I8, lanes * self.blocks.step)
        largest = {0: kind(-np.inf if source.is_float else 0)}
        with self._taps(code, window, row, column, channel, largest) as address:
            value = code.load(kind, address)
            largest[0] = (
                code.maximum(value, largest[0])
                if source.is_float
                else code.overloaded("umax", value, largest[0])
            )
        parts = [code.pick(largest[0], range(first, first + lanes)) for first in range(0, kind.count, lanes)]
        return parts if source.is_float else [code.bytes_to_floats(part) for part in parts]

    def _means(
        self, code: Code, window: Window, row: Index, column: Index, channel: Index, entry: Value
    ) -> list[Value]:
        lanes, source = self.epilogue.lanes, self.epilogue.inputs[0]
        floats, integers = vector(F32, lanes), vector(I32, lanes)
        sums = dict.fromkeys(range(self.blocks.step), (floats if source.is_float else integers)(None))
        with self._taps(code, window, row, column, channel, sums) as address:
            for index, total in sums.items():
                place = code.at(address, index * lanes * source.value_bytes)
                if source.is_float:
                    sums[index] = code.ir.fadd(total, code.load(floats, place))
                else:
                    sums[index] = code.ir.add(
                        total, code.ir.zext(code.load(vector(I8, lanes), place), integers)
                    )
        if not source.is_float:
            zeros = code.broadcast(I32, entry, lanes)
            sums = {index: code.ir.sitofp(code.ir.sub(total, zeros), floats) for index, total in sums.items()}
        multiplier = code.broadcast(F32, code.at(entry, 4), lanes)
        return [code.ir.fmul(total, multiplier) for total in sums.values()]

    @contextmanager
    def _taps(
        self, code: Code, window: Window, row: Index, column: Index, channel: Index, carried: dict[int, Value]
    ) -> Iterator[Value]:
        """Loop over the part of a window that lies on the input, giving each pixel's address."""
        source = self.epilogue.inputs[0]
        bounds = []
        for axis, position in enumerate((row, column)):
            start = code.linear(position, window.stride[axis], -window.padding[axis])
            stop = code.linear(start, 1, window.size[axis])
            bounds.append((code.clamp(start, low=0), code.clamp(stop, high=source.shape[axis])))
        (top, bottom), (left, right) = bounds
        with code.loop(bottom, carried, top) as y, code.loop(right, carried, left) as x:
            yield source.address(code, code.arguments[2], y, x, channel)


def sweep_kernel(
    model: Model, chain: Chain, layouts: Sequence[Layout], constants: Constants, target: Target
) -> SweepKernel:
    op, lanes = chain.head, target.lanes
    vectors = -(-layouts[0].shape[2] // lanes)
    blocks = Axis(vectors, min(4, 1 << (vectors.bit_length() - 1)))
    if not isinstance(op, Pool):
        return SweepKernel(
            "elementwise", blocks, trace(model, chain, layouts, constants, lanes, None), None, None
        )
    source = model.tensors[op.inputs[0]]
    reach = np.inf if source.encoding.is_float else 255

    def head(formula: Formula) -> Term:
        if isinstance(op, AveragePool):
            return formula.term(Step("head"), reach * float(op.rescaling(source)))
        return formula.term(Step("head"), reach).centred(source.encoding) * op.rescaling(source)

    averages = None
    if isinstance(op, AveragePool):
        zeros = (op.window.areas_inside(source.shape) * source.encoding.zero_point).astype(np.int32)
        averages = constants.add(np.stack([zeros, op.multipliers(source).view(np.int32)], axis=-1))
    return SweepKernel(
        "pooling", blocks, trace(model, chain, layouts, constants, lanes, head), op.window, averages
    )
