"""A layer with its share of hardware: how many neurons work at once, and on how many inputs each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np

from edgesift.fpga.layers import Layer, Matrix

MOST_PE = 256
MOST_LANES = 2**16
"""PE × SIMD. Amaranth and Verilator take no signal of over 2^16 bits."""
MOST_INPUT_BITS = 2**13
MOST_TAPS = 128
MOST_WEIGHT_WORDS = 2**18
ROUND_TRIP = 64
"""A bound on the register delay between two units, from a row's start to the return of its credit."""


@dataclass(frozen=True, eq=False)
class Unit:
    layer: Layer
    pe: int
    channels: int
    """How many of a pixel's channels it reads in a cycle."""
    taps: tuple[int, int] = (1, 1)
    """How many rows and columns of the window it reads in a cycle, each tap from its own copy of the rows."""

    @property
    def ports(self) -> int:
        return self.taps[0] * self.taps[1]

    @property
    def simd(self) -> int:
        return self.ports * self.channels if isinstance(self.layer, Matrix) else 1

    @property
    def folds(self) -> int:
        """How many outputs each PE takes in turn."""
        return -(-self.layer.outputs // self.pe)

    @cached_property
    def passes(self) -> int:
        return max(1, len(self.layer.levels)) if isinstance(self.layer, Matrix) else 1

    @cached_property
    def window_steps(self) -> tuple[int, int, int]:
        """The steps that cover a window once: down, across and through the channels."""
        rows, columns = self.layer.window.size
        parts = self.layer.shape[2] // self.channels if isinstance(self.layer, Matrix) else 1
        return rows // self.taps[0], columns // self.taps[1], parts

    @property
    def weight_words(self) -> int:
        return self.folds * math.prod(self.window_steps)

    @property
    def steps(self) -> int:
        """The cycles of work for one output pixel."""
        return self.weight_words * self.passes

    @property
    def words(self) -> int:
        """How many words of the row buffer an input pixel fills. Each takes a cycle to write."""
        return self.layer.shape[2] // self.channels * self.passes

    @property
    def word_bits(self) -> int:
        if isinstance(self.layer, Matrix):
            return self.channels * (1 if self.layer.levels else 8)
        return self.channels * self.layer.bits

    @property
    def row_words(self) -> int:
        return self.layer.shape[1] * self.words

    @property
    def cycles(self) -> int:
        """For an image, to work or to be written to, whichever is longer. A row takes one more to start."""
        rows, columns = self.layer.positions
        return max(rows * (columns * self.steps + 1), self.cycles_to_write)

    @property
    def cycles_to_write(self) -> int:
        from_a_unit = not isinstance(self.layer, Matrix) or bool(self.layer.levels)
        return self.layer.shape[0] * (self.row_words + from_a_unit)

    def buffer_words(self, cycles: int) -> int:
        """The least power of two with which neither this unit nor its writer holds up that rate.

        It is enough when both spread their rows evenly over the cycles, and neither is slower than that.
        """
        delay = (ROUND_TRIP + self.words) * self.layer.shape[0] / cycles
        rows = math.ceil(_rows_in_flight(self.layer) + delay)
        return 1 << (rows * self.row_words - 1).bit_length()


def _rows_in_flight(layer: Layer) -> float:
    firsts, ends = layer.rows_held
    interval = layer.shape[0] / len(firsts)
    written = interval * np.arange(len(firsts))
    return float((ends - written).max() + interval + (written - firsts).max())


def units_within(layer: Layer, cycles: int) -> Iterator[Unit]:
    """For each way to read the layer's input, the fewest PEs that take an image in so many cycles."""
    if not isinstance(layer, Matrix):
        units = (Unit(layer, count, count) for count in _divisors(layer.outputs))
        yield from (unit for unit in units if unit.cycles <= cycles)
        return
    rows, columns = layer.positions
    for single in _single_neurons(layer):
        folds = min(
            (cycles // rows - 1) // columns // (math.prod(single.window_steps) * single.passes),
            MOST_WEIGHT_WORDS // math.prod(single.window_steps),
        )
        if folds >= 1 and single.cycles_to_write <= cycles:
            pe = -(-layer.outputs // folds)
            # The last layer's totals go on one at a time.
            if pe <= (MOST_PE if layer.bits else 1) and pe * single.simd <= MOST_LANES:
                yield Unit(single.layer, pe, single.channels, single.taps)


def _single_neurons(layer: Matrix) -> Iterator[Unit]:
    if layer.levels:
        reads = [(layer, count) for count in _divisors(layer.shape[2])]
    else:
        counts = _divisors(layer.shape[1]) if layer.window.covers(layer.shape) else (1,)
        reads = [(layer.with_pixels_joined(n) if n > 1 else layer, n * layer.shape[2]) for n in counts]
    for form, channels in reads:
        for rows, columns in product(*map(_divisors, form.window.size)):
            unit = Unit(form, 1, channels, (rows, columns))
            if unit.ports <= MOST_TAPS and unit.ports * unit.word_bits <= MOST_INPUT_BITS:
                yield unit


@cache
def _divisors(number: int) -> tuple[int, ...]:
    return tuple(count for count in range(1, number + 1) if number % count == 0)
