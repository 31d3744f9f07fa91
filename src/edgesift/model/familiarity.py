"""Out-of-distribution detection: whether an image is unlike those that a model learned from.

It reads only the pixels, so it is cheap and does not depend on which exit answers. A grid of
patches gives four statistics, each with a familiar range. For a fixed camera it also gives a difference hash,
which must be near that of some known frame. All of it is in integers, so compiled code agrees exactly.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgesift.model.tensor import Array, Shape, StoredArray, check_array, require

STATISTICS = ("brightness", "colour", "detail", "contrast")
HASH_GRID = 16
HASH_WORDS = 2 * (HASH_GRID - 1)
MOST_HASHES = 1024
_MOST_ROWS, _MOST_BYTES = 8, 32


class Patches(NamedTuple):
    """The part of each cell that is read, in bytes from the start of the image."""

    grid: int
    cell_down: int
    cell_across: int
    rows: int
    row_step: int
    span: int
    """The bytes read of each row."""
    diagonal: int
    """To the same channel of the pixel below and to the right, which is still in the cell."""
    is_colour: Array
    """Which of the bytes are followed by another channel of the same pixel."""

    @classmethod
    def of(cls, shape: Shape, grid: int) -> "Patches":
        height, width, channels = shape[0] // grid, shape[1] // grid, shape[2]
        row, rows = shape[1] * channels, min(height - 1, _MOST_ROWS)
        span = min(1 << (((width - 1) * channels).bit_length() - 1), _MOST_BYTES)
        is_colour = (np.arange(span) + 1) % channels != 0
        row_step = (height - 1) // rows * row
        return cls(grid, height * row, width * channels, rows, row_step, span, row + channels, is_colour)


@dataclass(frozen=True, eq=False)
class Familiarity:
    grid: int
    """The cells along each side."""
    lowest: StoredArray
    highest: StoredArray
    """int32, for each of the STATISTICS."""
    hashes: StoredArray | None = None
    """uint16 (frames, HASH_WORDS): the views of a fixed camera."""
    most_bits: int = 0
    """By which a familiar image's hash may differ from the nearest of those."""

    def check(self, shape: Shape) -> None:
        most = min(HASH_GRID, min(shape[:2]) // 2)
        require(2 <= self.grid <= most, f"the familiarity's grid must be 2 to {most}, not {self.grid}")
        for bounds in (self.lowest, self.highest):
            check_array("the familiar ranges", bounds, "int32", (len(STATISTICS),))
        require(0 <= self.most_bits <= 16 * HASH_WORDS, f"a hash cannot differ by {self.most_bits} bits")
        if self.hashes is not None:
            count = self.hashes.size // HASH_WORDS
            require(self.grid == HASH_GRID, f"hashes need a grid of {HASH_GRID}")
            require(1 <= count <= MOST_HASHES, f"a model may have 1 to {MOST_HASHES} hashes, not {count}")
            check_array("the familiar hashes", self.hashes, "uint16", (count, HASH_WORDS))

    def is_unfamiliar(self, pixels: Array) -> Array:
        """For uint8 images (N, H, W, C)."""
        statistics, hashes = describe(pixels, self.grid)
        outside = (statistics < self.lowest) | (statistics > self.highest)
        unfamiliar = np.asarray(outside.any(axis=1))
        if self.hashes is not None:
            unfamiliar |= bits_to_nearest(hashes, self.hashes) > self.most_bits
        return unfamiliar


def describe(pixels: Array, grid: int) -> tuple[Array, Array]:
    """Each image's STATISTICS and its hash, whose bits say which cells are darker than a neighbour."""
    at = Patches.of(pixels.shape[1:], grid)
    cells = np.add.outer(np.arange(grid) * at.cell_down, np.arange(grid) * at.cell_across).ravel()
    places = np.add.outer(cells, np.add.outer(np.arange(at.rows) * at.row_step, np.arange(at.span)))
    flat = pixels.reshape(len(pixels), -1)
    own, next_channel, diagonal = (flat[:, places + step].astype(np.int16) for step in (0, 1, at.diagonal))
    sums, pairs = own.sum(axis=(2, 3)), grid * (grid - 1)
    # Cells count on from the end of a row into the next, so that compiled code can compare whole rows.
    steps = np.concatenate([sums[:, step : step + pairs] - sums[:, :pairs] for step in (1, grid)], axis=1)
    parts = sums, abs(own - next_channel) * at.is_colour, abs(own - diagonal), abs(steps)
    statistics = np.stack([part.reshape(len(pixels), -1).sum(axis=1) for part in parts], axis=1)
    bits = (steps > 0).reshape(len(pixels), -1, grid) << np.arange(grid)
    return statistics, bits.sum(axis=2).astype(np.uint16)


def bits_to_nearest(hashes: Array, known: Array) -> Array:
    bits: Array = np.min([np.bitwise_count(hashes ^ each).sum(axis=1) for each in known], axis=0)
    return bits
