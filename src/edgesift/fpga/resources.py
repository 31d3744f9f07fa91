"""Estimates of area, in the six-input LUTs and 36 kb block RAMs of AMD's 7 series.

The factors for logic are rounded up from what each part needs. benchmarks/fpga.py compares them with Yosys.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from edgesift.fpga.layers import Matrix
from edgesift.fpga.logits import Logits
from edgesift.fpga.units import ROUND_TRIP, Unit

_STEP_CYCLES = 16
_HALF_BLOCK_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))


@dataclass(frozen=True)
class Resources:
    luts: int = 0
    block_rams: float = 0.0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.luts + other.luts, self.block_rams + other.block_rams)

    def cost(self, price: float) -> float:
        """In LUTs, where a block RAM is worth `price` of them."""
        return self.luts + price * self.block_rams


@dataclass(frozen=True)
class Store:
    """A memory, which goes in block RAM where that is cheaper at the price than in LUTs."""

    depth: int
    width: int
    price: float
    writable: bool = False

    @property
    def in_blocks(self) -> bool:
        return self._blocks * self.price < self._luts

    @property
    def resources(self) -> Resources:
        return Resources(0, self._blocks) if self.in_blocks else Resources(self._luts)

    @property
    def _blocks(self) -> float:
        return (
            min(-(-self.depth // depth) * -(-self.width // width) for depth, width in _HALF_BLOCK_SHAPES) / 2
        )

    @property
    def _luts(self) -> int:
        banks = -(-self.depth // 64)
        choosing = self.width * math.ceil((banks - 1) / 3)
        if self.writable:
            return 4 * banks * -(-self.width // (6 if self.depth <= 32 else 3)) + choosing
        # A shallow table has few different columns, and equal ones are built once.
        return min(self.width, (1 << min(self.depth, 16)) - 2) * banks + choosing


def unit_resources(unit: Unit, cycles: int, price: float) -> Resources:
    layer = unit.layer
    rows = Store(unit.buffer_words(cycles), unit.word_bits, price, writable=True)
    total = Resources(_window_luts(unit, rows.depth))
    total += Resources(unit.ports * rows.resources.luts, unit.ports * rows.resources.block_rams)
    if not isinstance(layer, Matrix):
        return total + Resources(2 * unit.word_bits)
    total += Resources(unit.pe * _neuron_luts(unit, layer))
    total += Store(unit.weight_words, unit.pe * unit.simd, price).resources
    return total + Store(unit.folds, unit.pe * (2**layer.bits - 1) * layer.total_bits, price).resources


def _window_luts(unit: Unit, depth: int) -> int:
    counters = sum((count - 1).bit_length() for count in (*unit.layer.positions, unit.steps, unit.row_words))
    splitting = unit.word_bits * (unit.words - 1) / 3
    return round(30 + 4 * counters + (3 + unit.ports) * depth.bit_length() + splitting)


def _neuron_luts(unit: Unit, layer: Matrix) -> int:
    counting = (2.0 if layer.counts_halves else 1.4) * unit.ports * unit.word_bits
    counting += 2 * (unit.simd * layer.most_per_input).bit_length()
    accumulating = 1.5 * layer.most_per_pass.bit_length() * (math.prod(unit.window_steps) > 1)
    weighing = max(0, sum(level.bit_count() for level in layer.levels) - 1) * layer.most_per_pass.bit_length()
    comparing = ((1 << layer.bits) - 1) * layer.total_bits
    return round(counting + accumulating + weighing + comparing)


def ends_resources(logits: Logits, price: float, cycles: int) -> Resources:
    """The input stream, and all from the last layer's totals to the output stream."""
    total = Resources(200 + 5 * logits.steps[-1].bits)
    total += answer_store(logits, price, cycles).resources
    for before, step in pairwise(logits.steps):
        luts = 2 * before.bits * step.constant_bits if step.multiplies else step.bits
        total += Resources(luts + 3 * step.bits * step.rounds)
        total += Store(logits.classes, step.constant_bits, price).resources
    return total


def answer_store(logits: Logits, price: float, cycles: int) -> Store:
    """The output queue: room for the answer being made, the one being read, and those on their way."""
    answers = 2 + math.ceil((ROUND_TRIP + _STEP_CYCLES * len(logits.steps)) / cycles)
    return Store(answers * logits.classes, 32 + (logits.classes - 1).bit_length(), price, writable=True)
