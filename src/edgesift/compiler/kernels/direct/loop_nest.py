"""Direct convolution's loop nest over register tiles. A microkernel does each row of taps."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Self

import numpy as np

from edgesift.compiler.ir.builder import Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, Position, in_blocks
from edgesift.compiler.kernels.base import LayerKernel
from edgesift.compiler.kernels.direct.microkernels import Microkernel
from edgesift.compiler.kernels.epilogue import Epilogue, Sums
from edgesift.compiler.kernels.tiling import TileRange, Tiling
from edgesift.model import Array, Window


@dataclass(frozen=True)
class DirectKernel(LayerKernel):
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

    def _tile(self, code: Code, rows: TileRange, columns: TileRange, indices: Position) -> None:
        constants, _, source, *_ = code.arguments
        tiling, window, layout = self.tiling, self.window, self.epilogue.inputs[0]
        row, column, first_vector = (
            axis.start(code, index) for axis, index in zip(tiling.axes, indices, strict=True)
        )
        channel = code.linear(first_vector, self.epilogue.lanes)
        first_input = 0
        if self.first_inputs is not None:
            first_input = code.entry(code.at(constants, self.first_inputs), indices[2])
        corner = layout.window_corner(code, source, window, self.epilogue.pooling, (row, column, first_input))
        row_bytes = self.microkernel.row_bytes
        weights = code.at(constants, self.weights, (indices[2], window.size[0] * row_bytes))

        totals = self._biases(code, rows, columns, channel)
        for taps, live_rows in rows.tap_groups():
            live = {place: total for place, total in totals.items() if place[0] in live_rows}
            with code.loop(taps.stop, live, taps.start) as tap:
                pixels = code.at(corner, (tap, layout.row_bytes))
                self.microkernel.add_row(code, live, columns, pixels, code.at(weights, (tap, row_bytes)))
            totals.update(live)
        self.epilogue.emit_sums(code, row, column, channel, totals)

    def _biases(self, code: Code, rows: TileRange, columns: TileRange, channel: Index) -> Sums:
        lanes, tiling = self.epilogue.lanes, self.tiling
        row_kinds, column_kinds = tiling.live_taps(0), tiling.live_taps(1)
        table = code.at(code.arguments[0], self.biases, (channel, 4))

        @cache
        def bias(kind: int, block: int) -> Value:
            address = code.at(table, 4 * lanes * (kind * tiling.axes[2].length + block))
            return code.load(vector(self.microkernel.accumulator, lanes), address)

        def kind(row: int, column: int) -> int:
            down, across = row_kinds.index(rows.live[row]), column_kinds.index(columns.live[column])
            return down * len(column_kinds) + across

        return {
            (row, column, block): bias(kind(row, column) if self.bias_by_border else 0, block)
            for row, column, block in product(*map(range, tiling.tile))
        }
