"""Microkernels: the innermost loops, which add one row of a filter's taps to a tile's accumulators.

In `add_row`, `pixels` points at what the row's first tap reads for the tile's corner, and `weights` at the
row's `row_bytes` of packed weights for one block of channels.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from edgesift.compiler.ir.builder import F32, Code, Value, vector
from edgesift.compiler.ir.layout import Layout
from edgesift.compiler.isa.base import DotProduct
from edgesift.compiler.kernels.epilogue import Sums
from edgesift.compiler.kernels.tiling import Tile, TileRange
from edgesift.compiler.targets import Target

_CYCLES_A_STEP = 0.5
"""A loop's own cost."""


@dataclass(frozen=True)
class GemmMicrokernel:
    """Every output meets every input word. Weights are (spans, words, vectors, lanes) of 32 bits."""

    product: DotProduct
    lanes: int
    vectors: int
    source: Layout
    stride: tuple[int, int]
    spans: int
    """One for each tap of the row, or one in all where the row's bytes are read as they lie."""
    words: int

    @staticmethod
    def cycles(tile: Tile, product: DotProduct, target: Target) -> float | None:
        pixels = tile.rows * tile.columns
        if product.registers(pixels, tile.vectors) > target.registers:
            return None
        # Two loads a cycle; weights cost more than inputs because they come from farther away.
        busiest = max(
            pixels * tile.vectors * product.cycles,
            (pixels + tile.vectors) / 2,
            1.2 * tile.vectors,
            product.latency,
        )
        return busiest + 0.15 * tile.vectors + 0.1 * pixels + 0.01 * tile.rows + _CYCLES_A_STEP / product.run

    @property
    def kind(self) -> str:
        return self.product.kind

    @property
    def accumulator(self) -> Any:
        return self.product.accumulator

    @property
    def row_bytes(self) -> int:
        return self.spans * self.words * self._step_bytes

    @property
    def _step_bytes(self) -> int:
        return 4 * self.lanes * self.vectors

    def add_row(self, code: Code, totals: Sums, columns: TileRange, pixels: Value, weights: Value) -> None:
        for taps, live_columns in columns.tap_groups():
            live = {place: total for place, total in totals.items() if place[1] in live_columns}
            first, count, words = taps.start, min(len(taps), self.spans), self.words
            if 4 * words == self.source.pixel_bytes and words % self.product.run == 0:
                count, words = 1, count * words
            with code.loop(first + count, live, first) as tap:
                span = code.at(pixels, (tap, self.source.pixel_bytes))
                self._add_span(
                    code, live, span, code.at(weights, (tap, self.words * self._step_bytes)), words
                )
            totals.update(live)

    def _add_span(self, code: Code, totals: Sums, pixels: Value, weights: Value, words: int) -> None:
        for first, size in code.chunks(words, self.product.run, totals):
            self._add_run(
                code, totals, code.at(pixels, (first, 4)), code.at(weights, (first, self._step_bytes)), size
            )

    def _add_run(self, code: Code, totals: Sums, pixels: Value, weights: Value, words: int) -> None:
        @cache
        def inputs(row: int, column: int) -> list[Value]:
            offset = (
                row * self.stride[0] * self.source.row_bytes
                + column * self.stride[1] * self.source.pixel_bytes
            )
            return self.product.inputs(code, code.at(pixels, offset), self.lanes, words)

        @cache
        def factors(block: int) -> list[Value]:
            offsets = (word * self._step_bytes + 4 * self.lanes * block for word in range(words))
            return [self.product.weights(code, code.at(weights, offset), self.lanes) for offset in offsets]

        hold_inputs = self.product.holds_inputs(len(totals) // self.vectors, self.vectors)
        for place in sorted(totals, key=lambda place: place[::-1] if hold_inputs else place):
            totals[place] = self.product.accumulate(
                code, totals[place], inputs(*place[:2]), factors(place[2])
            )


@dataclass(frozen=True)
class DepthwiseMicrokernel:
    """Each lane meets its own input channel. Weights are floats (taps, vectors, lanes).

    int8 layers multiply in float32 too, which is exact while the sums stay below 2^24.
    """

    lanes: int
    vectors: int
    source: Layout
    stride: tuple[int, int]
    width: int

    kind = "depthwise"
    accumulator = F32
    EXACT_BELOW = 2**24

    @staticmethod
    def cycles(tile: Tile, width: int, stride: int, target: Target) -> float | None:
        totals = tile.rows * tile.columns * tile.vectors
        if totals + min(width, 5) + 2 > target.registers:
            return None
        loads = tile.rows * tile.vectors * ((tile.columns - 1) * stride + width)
        busiest = max(width * totals / 2, (width * totals + 2 * loads) / 3, 4 * width)
        return busiest + 0.25 * width * tile.vectors + 0.01 * tile.rows + _CYCLES_A_STEP

    @property
    def row_bytes(self) -> int:
        return self.width * self.vectors * self.lanes * 4

    def add_row(self, code: Code, totals: Sums, columns: TileRange, pixels: Value, weights: Value) -> None:
        @cache
        def value(row: int, column: int, block: int) -> Value:
            address = self.source.address(code, pixels, row * self.stride[0], column, block * self.lanes)
            return self.source.load_floats(code, address, self.lanes)

        @cache
        def factor(tap: int, block: int) -> Value:
            return code.load(
                vector(F32, self.lanes), code.at(weights, 4 * self.lanes * (tap * self.vectors + block))
            )

        # In the order of the input, so that each value is converted once and soon done with.
        steps = sorted(
            (block, row, column * self.stride[1] + tap, column, tap)
            for row, column, block in totals
            for tap in columns.live[column]
        )
        for block, row, read, column, tap in steps:
            place = row, column, block
            totals[place] = code.overloaded(
                "fmuladd", value(row, read, block), factor(tap, block), totals[place]
            )


Microkernel: TypeAlias = GemmMicrokernel | DepthwiseMicrokernel
