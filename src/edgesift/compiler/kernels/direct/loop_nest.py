"""The convolution loop nest, written once. What it does with one row of taps is left to a `Microkernel`."""

from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from typing import Any, Protocol, Self

import numpy as np

from edgesift.compiler.ir.builder import F32, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, in_blocks
from edgesift.compiler.kernels.epilogue import Epilogue, Place
from edgesift.compiler.kernels.tiling import TileRange, Tiling
from edgesift.model import Array, Window


class Microkernel(Protocol):
    """Multiplies one row of a kernel into a tile's accumulators."""

    @property
    def kind(self) -> str: ...

    @property
    def accumulator(self) -> Any: ...

    @property
    def row_bytes(self) -> int:
        """Packed weights for one kernel row of one block of channels."""

    def add_row(
        self, code: Code, totals: dict[Place, Value], columns: TileRange, pixels: Value, weights: Value
    ) -> None:
        """Update `totals`. `pixels` points at what the row's first tap reads for the tile's corner."""


@dataclass(frozen=True)
class DirectKernel:
    window: Window
    tiling: Tiling
    microkernel: Microkernel
    epilogue: Epilogue
    weights: int
    biases: int
    """The offset of (row kinds, column kinds, channels): skipping changes a bias that holds zero points."""
    bias_by_border: bool
    first_inputs: int | None
    """With groups: the offset of a table of each block's first input channel."""
    channels_outermost: bool

    workspace_bytes = 0

    @classmethod
    def of(
        cls,
        window: Window,
        tiling: Tiling,
        microkernel: Microkernel,
        epilogue: Epilogue,
        constants: Constants,
        words: Array,
        biases: Array,
        first_inputs: Array | None = None,
    ) -> Self:
        """Packs the weights, given as 32-bit words (outputs, ...), and the tables into `constants`."""
        blocks = in_blocks(words, tiling.axes[2].starts(), tiling.tile.vectors, epilogue.lanes)
        return cls(
            window,
            tiling,
            microkernel,
            epilogue,
            biases=constants.add(biases),
            bias_by_border=len(biases) > 1,
            first_inputs=None if first_inputs is None else constants.add(first_inputs.astype(np.int32)),
            weights=constants.add(blocks),
            # The larger of weights and activations should pass through the cache only once.
            channels_outermost=words.nbytes > epilogue.inputs[0].size + epilogue.output.size,
        )

    @property
    def kind(self) -> str:
        return self.microkernel.kind

    @property
    def label(self) -> str:
        rows, columns, vectors = self.tiling.tile
        return f"{self.kind}, tile {rows}×{columns}×{vectors * self.epilogue.lanes}"

    def emit(self, code: Code) -> None:
        blocks = self.tiling.axes[2].count
        with code.loop(blocks if self.channels_outermost else 1) as outer:
            for rows in self.tiling.ranges[0]:
                with code.loop(rows.tiles.stop, start=rows.tiles.start) as y:
                    for columns in self.tiling.ranges[1]:
                        with (
                            code.loop(1 if self.channels_outermost else blocks) as inner,
                            code.loop(columns.tiles.stop, start=columns.tiles.start) as x,
                        ):
                            block = outer if self.channels_outermost else inner
                            self._tile(code, rows, columns, (y, x, block))

    def _tile(
        self, code: Code, rows: TileRange, columns: TileRange, indices: tuple[Index, Index, Index]
    ) -> None:
        constants, _, source, *_ = code.arguments
        tiling, window, layout = self.tiling, self.window, self.epilogue.inputs[0]
        row, column, first_vector = (
            axis.start(code, index) for axis, index in zip(tiling.axes, indices, strict=True)
        )
        channel = code.linear(first_vector, self.epilogue.lanes)
        first_input = 0
        if self.first_inputs is not None:
            first_input = code.entry(code.at(constants, self.first_inputs), indices[2])
        corner = layout.window_corner(code, source, window, tiling.pooling, row, column, first_input)
        weights = code.at(constants, self.weights, (indices[2], window.size[0] * self.microkernel.row_bytes))

        totals = self._biases(code, rows, columns, channel)
        for taps, live_rows in rows.tap_groups():
            live = {place: total for place, total in totals.items() if place[0] in live_rows}
            with code.loop(taps.stop, live, taps.start) as tap:
                pixels = code.at(corner, (tap, layout.row_bytes))
                self.microkernel.add_row(
                    code, live, columns, pixels, code.at(weights, (tap, self.microkernel.row_bytes))
                )
            totals.update(live)
        self.epilogue.emit(code, row, column, channel, pooled_floats(code, totals, tiling.pooling))

    def _biases(self, code: Code, rows: TileRange, columns: TileRange, channel: Index) -> dict[Place, Value]:
        lanes, tiling = self.epilogue.lanes, self.tiling
        row_kinds, column_kinds = tiling.live_taps(0), tiling.live_taps(1)
        table = code.at(code.arguments[0], self.biases, (channel, 4))

        @cache
        def bias(kind: int, block: int) -> Value:
            address = code.at(table, 4 * lanes * (kind * tiling.axes[2].length + block))
            return code.load(vector(self.microkernel.accumulator, lanes), address)

        def kind(row: int, column: int) -> int:
            return row_kinds.index(rows.live[row]) * len(column_kinds) + column_kinds.index(
                columns.live[column]
            )

        return {
            (row, column, block): bias(kind(row, column) if self.bias_by_border else 0, block)
            for row, column, block in product(*map(range, tiling.tile))
        }


def pooled_floats(code: Code, totals: dict[Place, Value], pooling: tuple[int, int]) -> dict[Place, Value]:
    """The largest accumulator of each pooling window, as floats."""
    windows: dict[Place, list[Value]] = {}
    for (row, column, block), total in totals.items():
        windows.setdefault((row // pooling[0], column // pooling[1], block), []).append(total)
    largest = {place: reduce(code.maximum, values) for place, values in windows.items()}
    return {
        place: total if total.type.element == F32 else code.ir.sitofp(total, vector(F32, total.type.count))
        for place, total in largest.items()
    }
