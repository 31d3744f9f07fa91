"""The kernels for max and average pooling that was not fused into a convolution."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I32, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, padded
from edgesift.compiler.kernels.elementwise import ElementwiseKernel
from edgesift.compiler.kernels.epilogue import Epilogue
from edgesift.compiler.kernels.tiling import Axis
from edgesift.model import MaxPool, Pool, Tensor, Window


@dataclass(frozen=True)
class _PoolKernel(ElementwiseKernel):
    window: Window

    kind = "pooling"

    @contextmanager
    def _taps(
        self, code: Code, row: Index, column: Index, channel: Index, carried: dict[int, Value]
    ) -> Iterator[Value]:
        """Loop over the part of a window that lies on the input, giving each pixel's address."""
        source, window = self.epilogue.inputs[0], self.window
        bounds = []
        for axis, position in enumerate((row, column)):
            start = code.linear(position, window.stride[axis], -window.padding[axis])
            stop = code.linear(start, 1, window.size[axis])
            bounds.append((code.clamp(start, low=0), code.clamp(stop, high=source.shape[axis])))
        (top, bottom), (left, right) = bounds
        with code.loop(bottom, carried, top) as y, code.loop(right, carried, left) as x:
            yield source.address(code, code.arguments[2], y, x, channel)


class MaxPoolKernel(_PoolKernel):
    def _heads(self, code: Code, row: Index, column: Index, channel: Index) -> list[Value]:
        lanes, source = self.epilogue.lanes, self.epilogue.inputs[0]
        kind = vector(F32 if source.is_float else I8, lanes * self.blocks.step)
        largest = {0: kind(-np.inf if source.is_float else 0)}
        with self._taps(code, row, column, channel, largest) as address:
            value = code.load(kind, address)
            largest[0] = (
                code.maximum(value, largest[0])
                if source.is_float
                else code.overloaded("umax", value, largest[0])
            )
        parts = [
            code.shuffle(largest[0], range(first, first + lanes)) for first in range(0, kind.count, lanes)
        ]
        return parts if source.is_float else [code.bytes_to_floats(part) for part in parts]


@dataclass(frozen=True)
class AveragePoolKernel(_PoolKernel):
    averages: int
    """The offset of a table of each position's count of taps, and the factor from its sum to its mean."""
    zero_points: int

    def _heads(self, code: Code, row: Index, column: Index, channel: Index) -> list[Value]:
        entry = code.at(code.arguments[0], self.averages, (row, 8 * self.columns.length), (column, 8))
        lanes, source = self.epilogue.lanes, self.epilogue.inputs[0]
        floats, integers = vector(F32, lanes), vector(I32, lanes)
        sums = dict.fromkeys(range(self.blocks.step), (floats if source.is_float else integers)(None))
        with self._taps(code, row, column, channel, sums) as address:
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


def pooling_kernel(op: Pool, source: Tensor, epilogue: Epilogue, constants: Constants) -> _PoolKernel:
    _, columns, channels = epilogue.output.shape
    vectors = -(-channels // epilogue.lanes)
    loops = Axis(columns, 1), Axis(vectors, min(4, 1 << (vectors.bit_length() - 1))), epilogue, op.window
    if isinstance(op, MaxPool):
        return MaxPoolKernel(*loops)
    areas = op.window.areas(source.shape, with_padding=False).astype(np.int32)
    zero_points = np.broadcast_to(source.encoding.zero_points, channels).astype(np.int32)
    return AveragePoolKernel(
        *loops,
        averages=constants.add(np.stack([areas, op.shares(source.shape).view(np.int32)], axis=-1)),
        zero_points=constants.add(padded(zero_points, vectors * epilogue.lanes)),
    )
