"""The sparse kernel vectorised over pixels (SpMM in CHW), which suits maps, and can skip masked areas.

It copies each input map to a plane of 32-bit words: a float, or a pixel and its right neighbour in 16 bits
each. A step multiplies a tile of one plane by one word of weights.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from edgesift.compiler.ir.builder import I8, I32, Code, Index, Value, splat, vector
from edgesift.compiler.ir.layout import Layout
from edgesift.compiler.isa.base import DotProduct
from edgesift.compiler.kernels.base import LayerKernel
from edgesift.compiler.kernels.epilogue import Epilogue
from edgesift.compiler.kernels.tiling import Axis
from edgesift.model import Shape

GROUP_FIELDS = _FIRST_STEP, _LAST_STEP, _START, _MASK = range(4)


@dataclass(frozen=True)
class ByPixelKernel(LayerKernel):
    """A tile is some rows of one vector. Steps come in groups: all of an output's, or those of one mask."""

    product: DotProduct
    padding: tuple[int, int, int, int]
    axes: tuple[Axis, Axis]
    planes: Shape
    """Their count, their rows and the words in a row."""
    epilogue: Epilogue
    steps: int
    """The offset of a table of each step's place in the planes and its word of weights."""
    groups: int
    """Of a table of each group's first and last step, the value that its sums start at, and its mask."""
    masked: tuple[int, int, int] | None
    """Of the biases, of the first group of each tile's each output, and of the masks: a byte a lane."""

    @property
    def kind(self) -> str:
        return f"sparse {self.product.kind}"

    @property
    def label(self) -> str:
        return f"{self.kind}, tile {self._tile_rows}×{self.epilogue.lanes} pixels"

    @property
    def workspace_bytes(self) -> int:
        return self._plane_bytes * self.planes[0] + self.axes[0].step * 4 * self.epilogue.lanes**2

    @property
    def _tile_rows(self) -> int:
        return self.axes[0].step * self.epilogue.pooling[0]

    @property
    def _plane_bytes(self) -> int:
        return 4 * self.planes[1] * self.planes[2]

    def emit(self, code: Code) -> None:
        self._fill_planes(code)
        lanes, (rows, columns), planes = self.epilogue.lanes, self.axes, code.arguments[-1]
        outputs = self.epilogue.output.shape[2]
        blocks = -(-outputs // lanes)
        sums = code.at(planes, self._plane_bytes * self.planes[0])
        kind, (down, across) = vector(self.product.accumulator, lanes), self.epilogue.pooling
        with code.loop(rows.count) as y, code.loop(columns.count) as x, code.loop(blocks) as block:
            row, column = rows.start(code, y), columns.start(code, x)
            corner = code.at(planes, (row, 4 * self.planes[2] * down), (column, 4 * across))
            tile, channel = code.sum(code.linear(y, columns.count), x), code.linear(block, lanes)
            with code.loop(code.clamp(code.linear(block, -lanes, outputs), high=lanes)) as lane:
                output = code.sum(channel, lane)
                totals = self._sums(code, corner, output, code.sum(code.linear(tile, blocks * lanes), output))
                for pooled in range(rows.step):
                    window = [totals[pooled * down + each] for each in range(down)]
                    code.store(
                        reduce(code.maximum, window), code.at(sums, (lane, 4 * lanes), 4 * pooled * lanes**2)
                    )
            with code.loop(rows.step) as index:
                by_output = [
                    code.load(kind, code.at(sums, (index, 4 * lanes**2), 4 * lanes * k)) for k in range(lanes)
                ]
                by_pixel = code.transposed(by_output)[: columns.step * across]
                places = {(0, pixel, 0): total for pixel, total in enumerate(by_pixel)}
                self.epilogue.emit_sums(code, code.sum(row, index), column, channel, places)

    def _sums(self, code: Code, corner: Value, output: Index, entry: Index) -> dict[int, Value]:
        if self.masked is None:
            return self._group(code, corner, output)
        lanes, constants = self.epilogue.lanes, code.arguments[0]
        biases, bounds, masks = (code.at(constants, offset) for offset in self.masked)
        bias = code.broadcast(self.product.accumulator, code.at(biases, (output, 4)), lanes)
        totals: dict[int, Value] = dict.fromkeys(range(self._tile_rows), bias)
        with code.loop(code.entry(bounds, entry, field=1), totals, code.entry(bounds, entry)) as group:
            sums = self._group(code, corner, group)
            mask = code.at(masks, (code.entry(code.at(constants, self.groups), group, 4, _MASK), 1))
            for row, total in totals.items():
                live = code.ir.sext(
                    code.load(vector(I8, lanes), code.at(mask, row * lanes)), vector(I32, lanes)
                )
                part = code.ir.bitcast(code.ir.and_(code.ir.bitcast(sums[row], live.type), live), total.type)
                totals[row] = (code.ir.add if total.type == live.type else code.ir.fadd)(total, part)
        return totals

    def _group(self, code: Code, corner: Value, group: Index) -> dict[int, Value]:
        lanes, product = self.epilogue.lanes, self.product
        steps, fields = (code.at(code.arguments[0], offset) for offset in (self.steps, self.groups))
        fields = code.at(fields, (group, 4 * len(GROUP_FIELDS)))
        start = code.broadcast(product.accumulator, code.at(fields, 4 * _START), lanes)
        sums = dict.fromkeys(range(self._tile_rows), start)
        with code.loop(code.entry(fields, _LAST_STEP), sums, code.entry(fields, _FIRST_STEP)) as step:
            pixels = code.at(corner, (code.entry(steps, step, 2), 1))
            # The operands are swapped: here the weights are broadcast.
            weights = product.input(code, code.at(steps, (step, 8), 4), lanes)
            for row, total in sums.items():
                values = product.weights(code, code.at(pixels, 4 * row * self.planes[2]), lanes)
                sums[row] = product.accumulate(code, total, [weights], [values])
        return sums

    def _fill_planes(self, code: Code) -> None:
        source, lanes = self.epilogue.inputs[0], self.epilogue.lanes
        (count, rows, pitch), (top, left, _, right) = self.planes, self.padding
        with (
            code.loop(-(-count // lanes)) as block,
            code.loop(rows) as row,
            code.loop(pitch // lanes) as part,
        ):
            start = source.address(
                code, code.arguments[2], code.linear(row, 1, -top), 0, code.linear(block, lanes)
            )
            # Words past the row's end are never stored, so any pixel will do for them.
            columns = (
                code.clamp(code.linear(part, lanes, k - left), high=source.shape[1] + right - 1)
                for k in range(lanes + 1)
            )
            pixels = [code.at(start, (column, source.pixel_bytes)) for column in columns]
            if source.pixel_bytes == 1:
                words = _words(code, source, lanes, [pixels[0], code.at(pixels[0], 1)])
            else:
                words = code.transposed(_words(code, source, lanes, pixels))
            target = code.at(
                code.arguments[-1], (block, lanes * self._plane_bytes), (row, 4 * pitch), (part, 4 * lanes)
            )
            for plane, values in enumerate(words[:count]):
                code.store(values, code.at(target, plane * self._plane_bytes))


def _words(code: Code, source: Layout, lanes: int, pixels: list[Value]) -> list[Value]:
    """A vector of words at each address but the last."""
    if source.is_float:
        return [source.load_floats(code, pixel, lanes) for pixel in pixels[:-1]]
    values = [code.ir.zext(code.load(vector(I8, lanes), pixel), vector(I32, lanes)) for pixel in pixels]
    return [code.ir.or_(a, code.ir.shl(b, splat(I32, lanes, 16))) for a, b in pairwise(values)]
