"""The kernel for chains with no convolution at their head: pooling, or elementwise ops on their own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I32, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, Layout, padded, round_up
from edgesift.compiler.kernels.epilogue import Epilogue, trace
from edgesift.compiler.kernels.tiling import Axis
from edgesift.compiler.passes.fusion import Chain
from edgesift.compiler.targets import Target
from edgesift.model import MaxPool, Model, Pool, Window


@dataclass(frozen=True)
class SweepKernel:
    label: str
    columns: Axis
    blocks: Axis
    epilogue: Epilogue
    window: Window | None = None
    averages: int | None = None
    """For average pooling: the offset of a table of each position's area and share."""
    zero_points: int = 0

    workspace_bytes = 0

    def emit(self, code: Code) -> None:
        rows, columns, _ = self.epilogue.output.shape
        with (
            code.loop(rows) as row,
            code.loop(self.columns.count) as x,
            code.loop(self.blocks.count) as block,
        ):
            column = self.columns.start(code, x)
            channel = code.linear(self.blocks.start(code, block), self.epilogue.lanes)
            places = list(product([0], range(self.columns.step), range(self.blocks.step)))
            if self.window is None:
                heads = [None] * len(places)
            elif self.averages is None:
                heads = self._largest(code, self.window, row, column, channel)
            else:
                entry = code.at(code.arguments[0], self.averages, (row, 8 * columns), (column, 8))
                heads = self._means(code, self.window, row, column, channel, entry)
            self.epilogue.emit(code, row, column, channel, dict(zip(places, heads, strict=True)))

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
            area = code.broadcast(I32, entry, lanes)
            for index, total in sums.items():
                zeros = code.load(
                    integers, code.at(code.arguments[0], self.zero_points, (channel, 4), 4 * lanes * index)
                )
                sums[index] = code.ir.sitofp(code.ir.sub(total, code.ir.mul(zeros, area)), floats)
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
    op, (_, columns, channels) = chain.head, layouts[0].shape
    vectors = -(-channels // target.lanes)
    epilogue = trace(model, chain, layouts, constants, target)
    if not isinstance(op, Pool):
        blocks = Axis(
            vectors, min((4, 2, 1), key=lambda step: round_up(vectors, step) + (vectors < step) * 4)
        )
        return SweepKernel("elementwise", Axis(columns, min(columns, 8 // blocks.step)), blocks, epilogue)
    kernel = SweepKernel(
        "pooling",
        Axis(columns, 1),
        Axis(vectors, min(4, 1 << (vectors.bit_length() - 1))),
        epilogue,
        op.window,
    )
    if isinstance(op, MaxPool):
        return kernel
    source = model.tensors[op.inputs[0]]
    areas = op.window.areas(source.shape, with_padding=False).astype(np.int32)
    zero_points = np.broadcast_to(source.encoding.zero_points, channels).astype(np.int32)
    return replace(
        kernel,
        averages=constants.add(np.stack([areas, op.shares(source.shape).view(np.int32)], axis=-1)),
        zero_points=constants.add(padded(zero_points, vectors * target.lanes)),
    )
