"""Winograd convolution, F(4×4, 3×3) (Lavin and Gray, 2016), in exact integers, for x86 without VNNI.

A 4×4 patch of output takes 36 products for each pair of channels, in place of 144. The matrices are scaled to
whole numbers, so the sums come out 576 times too large. They may wrap around in 32 bits; multiplying by the
inverse of 9 modulo 2^32 and shifting by 6 still gives the true sum, provided that it is below 2^25.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from edgesift.compiler.ir.builder import I8, I16, I32, Code, Index, Value, splat, vector
from edgesift.compiler.ir.layout import Constants, Layout, in_blocks, padded, round_up
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner, LayerKernel
from edgesift.compiler.kernels.direct.microkernels import GemmMicrokernel
from edgesift.compiler.kernels.epilogue import Epilogue
from edgesift.compiler.kernels.tiling import Axis, Tile, TileRange

_PATCH, _SIDE, _POINTS = 4, 6, 36
_WEIGHT_TRANSFORM = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], np.float32
)
_INVERSE_OF_NINE = pow(9, -1, 2**32)
_EXACT_BELOW = 2**25
# Transformed weights take eight times the memory, and the gain is gone once they fall out of the last cache.
_MOST_WEIGHT_BYTES = 5 * 2**20


class WinogradPlanner(ConvPlanner):
    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        op = layer.op
        return (
            not op.is_float
            and op.areas is None
            and (op.window.size, op.stride, op.groups) == ((3, 3), (1, 1), 1)
            and min(layer.model.tensors[op.name].shape[:2]) >= _PATCH
            and all(_PATCH % size == 0 for size in layer.group.pooling)
            and 8 * op.weights.size <= _MOST_WEIGHT_BYTES
            and op.accumulator_bound().max() < _EXACT_BELOW
        )

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, op, target = layer, layer.op, layer.target
        self.halo = op.padding
        shape = layer.model.tensors[layer.group.output].shape
        self._rows, self._columns = map(Axis, shape, (_PATCH // size for size in layer.group.pooling))
        patches, vectors = self._rows.count * self._columns.count, -(-shape[2] // target.lanes)
        self._words = -(-op.weights.shape[3] // 2)
        choices = []
        for size, width in product(range(1, min(patches, 12) + 1), range(1, min(vectors, 4) + 1)):
            if (step := GemmMicrokernel.cycles(Tile(1, size, width), target.int16_dot, target)) is not None:
                batches, blocks = Axis(patches, size), Axis(vectors, width)
                # Every batch reads all of the weights again, mostly from the outer caches.
                products = _POINTS * blocks.count * (max(step, 2.5 * width) * self._words + size * width)
                transforms = size * (100 * -(-self._words // target.lanes) + 80 * blocks.count * width)
                choices.append((batches.count * (products + transforms), batches, blocks))
        self.cycles, self._batches, self._blocks = min(choices, key=lambda choice: choice[0])

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> "WinogradKernel":
        op, lanes = self._layer.op, self._layer.target.lanes
        channels = self._blocks.length * lanes
        both_axes = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM)
        weights = (both_axes @ op.weights.reshape(len(op.weights), 9, -1).astype(np.float32)).astype(np.int16)
        words = padded(padded(weights, 2 * self._words, axis=2), channels).view(np.uint32)
        bias = op.bias - op.zero_point_sums(self._layer.source).sum(axis=(1, 2))
        transformed = Layout((1, self._batches.step, 1), False, 4 * round_up(self._words, lanes))
        return WinogradKernel(
            padding=op.padding[:2],
            patches=(self._rows, self._columns),
            batches=self._batches,
            blocks=self._blocks,
            gemm=GemmMicrokernel(
                self._layer.target.int16_dot, lanes, self._blocks.step, transformed, (1, 1), 1, self._words
            ),
            epilogue=self._layer.epilogue(layouts, constants),
            bias=constants.add(padded(bias.astype(np.int32), channels)),
            weights=constants.add(in_blocks(words, self._blocks.starts(), self._blocks.step, lanes)),
        )


@dataclass(frozen=True)
class WinogradKernel(LayerKernel):
    """Takes patches in batches. Its workspace holds their transformed inputs, then one block's sums."""

    padding: tuple[int, int]
    patches: tuple[Axis, Axis]
    batches: Axis
    blocks: Axis
    gemm: GemmMicrokernel
    epilogue: Epilogue
    bias: int
    weights: int

    kind = "int8 Winograd"

    @property
    def label(self) -> str:
        return f"{self.kind}, {self.batches.step} patches × {self.blocks.step * self.epilogue.lanes}"

    @property
    def workspace_bytes(self) -> int:
        return _POINTS * (self._point_bytes + self.batches.step * self.blocks.step * 4 * self.epilogue.lanes)

    @property
    def _point_bytes(self) -> int:
        """An odd number of cache lines, so that the 36 points of a patch do not share a few cache sets."""
        return round_up(self.gemm.source.row_bytes, 64) | 64

    def emit(self, code: Code) -> None:
        inputs = code.arguments[-1]
        sums = code.at(inputs, _POINTS * self._point_bytes)
        with code.loop(self.batches.count) as batch:
            first = self.batches.start(code, batch)
            with code.loop(self.batches.step) as patch:
                corner = self._corner(code, first, patch)
                self._transform_input(code, corner, code.at(inputs, (patch, self.gemm.source.pixel_bytes)))
            with code.loop(self.blocks.count) as block:
                self._multiply(code, block, inputs, sums)
                channel = code.linear(self.blocks.start(code, block), self.epilogue.lanes)
                with code.loop(self.batches.step) as patch:
                    corner = self._corner(code, first, patch)
                    with code.loop(self.blocks.step) as index:
                        own = self._sum_address(code, sums, patch, index, 0)
                        self._finish(
                            code, corner, code.sum(channel, code.linear(index, self.epilogue.lanes)), own
                        )

    def _corner(self, code: Code, first: Index, patch: Index) -> tuple[Index, Index]:
        """A patch's place in the output."""
        rows, columns = self.patches
        index = code.sum(first, patch)
        if isinstance(index, int):
            row, column = divmod(index, columns.count)
        else:
            row, column = (
                divide(index, code.index(columns.count)) for divide in (code.ir.udiv, code.ir.urem)
            )
        return rows.start(code, row), columns.start(code, column)

    def _sum_address(self, code: Code, sums: Value, patch: Index, index: Index, point: Index) -> Value:
        size = 4 * self.epilogue.lanes
        return code.at(
            sums, (patch, self.blocks.step * _POINTS * size), (index, _POINTS * size), (point, size)
        )

    def _transform_input(self, code: Code, corner: tuple[Index, Index], target: Value) -> None:
        source, count = self.epilogue.inputs[0], 2 * self.epilogue.lanes
        row, column = map(code.linear, corner, self.epilogue.pooling, (-pad for pad in self.padding))
        with code.loop(self.gemm.source.pixel_bytes // (2 * count)) as part:
            pixels = source.address(code, code.arguments[2], row, column, code.linear(part, count))
            points = code.at(target, (part, 2 * count))

            def load(y: int, x: int) -> Value:
                return code.ir.zext(
                    code.load(vector(I8, count), source.address(code, pixels, y, x)), vector(I16, count)
                )

            for y, values in enumerate(_both_axes(code, _input_line, load)):
                for x, value in enumerate(values):
                    code.store(value, code.at(points, (_SIDE * y + x) * self._point_bytes))

    def _multiply(self, code: Code, block: Index, inputs: Value, sums: Value) -> None:
        weights = code.at(code.arguments[0], self.weights, (block, _POINTS * self.gemm.row_bytes))
        places = product([0], range(self.batches.step), range(self.blocks.step))
        with code.loop(_POINTS) as point:
            totals = dict.fromkeys(places, splat(I32, self.epilogue.lanes, 0))
            every_patch = TileRange(range(1), (range(1),) * self.batches.step)
            patches = code.at(inputs, (point, self._point_bytes))
            self.gemm.add_row(
                code, totals, every_patch, patches, code.at(weights, (point, self.gemm.row_bytes))
            )
            target = self._sum_address(code, sums, 0, 0, point)
            for (_, patch, index), total in totals.items():
                code.store(total, self._sum_address(code, target, patch, index, 0))

    def _finish(self, code: Code, corner: tuple[Index, Index], channel: Index, sums: Value) -> None:
        lanes = self.epilogue.lanes
        kind = vector(I32, lanes)
        scaled = _both_axes(
            code,
            _output_line,
            lambda y, x: code.load(kind, self._sum_address(code, sums, 0, 0, _SIDE * y + x)),
        )
        bias = code.load(kind, code.at(code.arguments[0], self.bias, (channel, 4)))
        totals = {
            (y, x, 0): code.ir.add(
                code.ir.ashr(code.ir.mul(value, splat(I32, lanes, _INVERSE_OF_NINE)), splat(I32, lanes, 6)),
                bias,
            )
            for y, values in enumerate(scaled)
            for x, value in enumerate(values)
        }
        self.epilogue.emit_sums(code, *corner, channel, totals)


Line = Callable[[Code, Sequence[Value]], list[Value]]


def _both_axes(code: Code, line: Line, load: Callable[[int, int], Value]) -> Iterator[list[Value]]:
    columns = [line(code, [load(y, x) for y in range(_SIDE)]) for x in range(_SIDE)]
    return (line(code, row) for row in zip(*columns, strict=True))


def _input_line(code: Code, d: Sequence[Value]) -> list[Value]:
    add, sub = code.ir.add, code.ir.sub
    even, odd = sub(d[4], d[2]), sub(d[3], d[1])
    even_by_four, odd_by_four = sub(d[4], _shifted(code, d[2], 2)), sub(d[3], _shifted(code, d[1], 2))
    return [
        add(_shifted(code, sub(d[0], d[2]), 2), even),
        add(even_by_four, odd_by_four),
        sub(even_by_four, odd_by_four),
        add(even, _shifted(code, odd, 1)),
        sub(even, _shifted(code, odd, 1)),
        sub(sub(d[5], d[3]), _shifted(code, odd, 2)),
    ]


def _output_line(code: Code, m: Sequence[Value]) -> list[Value]:
    add, sub = code.ir.add, code.ir.sub
    near_sum, near_gap, far_sum = add(m[1], m[2]), sub(m[1], m[2]), add(m[3], m[4])
    far_gap = _shifted(code, sub(m[3], m[4]), 1)
    return [
        add(add(m[0], near_sum), far_sum),
        add(near_gap, far_gap),
        add(near_sum, _shifted(code, far_sum, 2)),
        add(near_gap, _shifted(code, add(far_gap, m[5]), 2)),
    ]


def _shifted(code: Code, value: Value, bits: int) -> Value:
    return code.ir.shl(value, splat(value.type.element, value.type.count, bits))
