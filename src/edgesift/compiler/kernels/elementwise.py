"""The kernels for upsampling and for unfused elementwise ops: a loop around the epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from edgesift.compiler.ir.builder import Code, Index, Value
from edgesift.compiler.ir.layout import round_up
from edgesift.compiler.kernels.base import LayerKernel
from edgesift.compiler.kernels.epilogue import Epilogue
from edgesift.compiler.kernels.tiling import Axis
from edgesift.model import Op, Upsample


@dataclass(frozen=True)
class ElementwiseKernel(LayerKernel):
    columns: Axis
    blocks: Axis
    epilogue: Epilogue

    kind = "elementwise"

    def emit(self, code: Code) -> None:
        rows, columns, blocks = self.epilogue.output.shape[0], self.columns, self.blocks
        with code.loop(rows) as row, code.loop(columns.count) as x, code.loop(blocks.count) as block:
            column = columns.start(code, x)
            channel = code.linear(blocks.start(code, block), self.epilogue.lanes)
            places = list(product([0], range(columns.step), range(blocks.step)))
            heads = self._heads(code, row, column, channel)
            self.epilogue.emit(code, row, column, channel, dict(zip(places, heads, strict=True)))

    def _heads(self, code: Code, row: Index, column: Index, channel: Index) -> Sequence[Value]:
        """What the epilogue starts from. Here it loads all of its inputs itself."""
        return [None] * self.columns.step * self.blocks.step


@dataclass(frozen=True)
class UpsampleKernel(ElementwiseKernel):
    factors: tuple[int, int]

    kind = "upsampling"

    def _heads(self, code: Code, row: Index, column: Index, channel: Index) -> list[Value]:
        lanes, source = self.epilogue.lanes, self.epilogue.inputs[0]
        line = source.address(code, code.arguments[2], code.quotient(row, self.factors[0]), 0, channel)
        pixels = [
            source.address(code, line, 0, code.quotient(code.sum(column, x), self.factors[1]))
            for x in range(self.columns.step)
        ]
        return [
            source.load_floats(code, code.at(pixel, source.offset(0, 0, block * lanes)), lanes)
            for pixel, block in product(pixels, range(self.blocks.step))
        ]


def elementwise_kernel(head: Op, epilogue: Epilogue) -> ElementwiseKernel:
    _, columns, channels = epilogue.output.shape
    vectors = -(-channels // epilogue.lanes)
    step = min((4, 2, 1), key=lambda step: round_up(vectors, step) + (vectors < step) * 4)
    loops = Axis(columns, min(columns, 8 // step)), Axis(vectors, step), epilogue
    return UpsampleKernel(*loops, head.factors) if isinstance(head, Upsample) else ElementwiseKernel(*loops)
