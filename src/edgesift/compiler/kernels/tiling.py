"""Register tiling of a convolution's output, with border peeling to skip the taps on padding."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, product
from typing import Literal, NamedTuple

import numpy as np

from edgesift.compiler.ir.builder import Code, Index
from edgesift.compiler.ir.layout import Halo
from edgesift.model import Array, Shape, Window

# Skipping takes code for each kind of border tile, so it must save enough to be worth compiling.
_WORTH_SKIPPING = 0.06
_MOST_LOOP_BODIES = 40


class Tile(NamedTuple):
    rows: int
    columns: int
    vectors: int


@dataclass(frozen=True)
class TileRange:
    """Neighbouring tiles along one axis that skip the same taps, and so share their code."""

    tiles: range
    live: tuple[range, ...]
    """For each pixel of a tile, the taps that it computes."""

    def tap_groups(self) -> list[tuple[range, tuple[int, ...]]]:
        """Neighbouring taps that the same pixels compute, and those pixels."""
        taps = range(max(live.stop for live in self.live))
        groups = groupby(
            taps, lambda tap: tuple(pixel for pixel, live in enumerate(self.live) if tap in live)
        )
        return [(_as_range(list(members)), pixels) for pixels, members in groups if pixels]


@dataclass(frozen=True)
class Axis:
    """Tiles of `step` cover `length`. The last overlaps its neighbour, and so needs no code of its own."""

    length: int
    step: int

    @property
    def count(self) -> int:
        return -(-self.length // self.step)

    def start(self, code: Code, tile: Index) -> Index:
        return code.clamp(
            code.linear(tile, self.step), high=self.length - self.step if self.length % self.step else None
        )

    def starts(self) -> list[int]:
        return [min(tile * self.step, self.length - self.step) for tile in range(self.count)]


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    """In the convolution's own pixels; the axes count output pixels, after pooling."""
    axes: tuple[Axis, Axis, Axis]
    ranges: tuple[tuple[TileRange, ...], tuple[TileRange, ...]]
    halo: Halo
    """The padding that is read, not skipped."""
    cycles: float
    """Estimated, for each step that a tile takes without skipping."""

    def live_taps(self, axis: int) -> list[range]:
        return list(dict.fromkeys(live for tile_range in self.ranges[axis] for live in tile_range.live))

    def border_sums(self, by_tap: Array) -> Array:
        """(outputs, rows, columns) as (kinds of border, outputs): summed over the taps that each computes."""
        return np.stack(
            [
                by_tap[:, rows.start : rows.stop, columns.start : columns.stop].sum(axis=(1, 2))
                for rows in self.live_taps(0)
                for columns in self.live_taps(1)
            ]
        )


def choose_tiling(
    window: Window,
    source: Shape,
    vectors: int,
    pooling: tuple[int, int],
    cycles: Callable[[Tile], float | None],
    skip: Literal["never", "if it pays", "always"],
) -> Tiling:
    """The cheapest tiling. `cycles` estimates one step of a tile, or is None if the tile cannot be held."""
    height, width = window.positions(source)
    lengths = height // pooling[0], width // pooling[1], vectors
    downs, acrosses, depths = (
        [Axis(length, step) for step in range(1, min(length, most) + 1)]
        for length, most in zip(lengths, (8, 16, 8), strict=True)
    )
    choices = []
    for rows, columns in product(downs, acrosses):
        for blocks in depths:
            tile = Tile(rows.step * pooling[0], columns.step * pooling[1], blocks.step)
            if (cost := cycles(tile)) is None:
                break  # A deeper tile needs still more registers.
            choices.append((cost * rows.count * columns.count * blocks.count, tile, (rows, columns, blocks)))
    cost, tile, axes = min(choices, key=lambda choice: choice[0])

    ranges, halo, bodies = [], list(window.padding), 1
    for axis in (0, 1):
        every_tap = (range(window.size[axis]),) * tile[axis]
        chosen: tuple[TileRange, ...] = (TileRange(range(axes[axis].count), every_tap),)
        if skip != "never" and (halo[axis] or halo[axis + 2]):
            skipping = _skipping(window, source, axis, axes[axis], pooling[axis])
            count = sum(len(tile_range.tap_groups()) for tile_range in skipping)
            if skip == "always" or (
                _taps(skipping) <= (1 - _WORTH_SKIPPING) * _taps(chosen)
                and bodies * count <= _MOST_LOOP_BODIES
            ):
                halo[axis] = halo[axis + 2] = 0
                bodies *= count
                cost *= _taps(skipping) / _taps(chosen)
                chosen = skipping
        ranges.append(chosen)
    return Tiling(tile, axes, (ranges[0], ranges[1]), (halo[0], halo[1], halo[2], halo[3]), cost)


def _skipping(window: Window, source: Shape, axis: int, tiles: Axis, pool: int) -> tuple[TileRange, ...]:
    patterns = [
        tuple(window.taps_inside(axis, start * pool + pixel, source) for pixel in range(tiles.step * pool))
        for start in tiles.starts()
    ]
    groups = groupby(range(tiles.count), patterns.__getitem__)
    return tuple(TileRange(_as_range(list(members)), live) for live, members in groups)


def _taps(ranges: tuple[TileRange, ...]) -> int:
    return sum(len(tile_range.tiles) * len(live) for tile_range in ranges for live in tile_range.live)


def _as_range(neighbours: list[int]) -> range:
    return range(neighbours[0], neighbours[-1] + 1)
