"""A processing element: XNOR, popcount, an accumulator for each level, and thresholds."""

import math

from amaranth import Cat, Module, Mux, Signal, Value

from edgesift.fpga.hardware.adding import adder_tree, count_bits
from edgesift.fpga.hardware.pipeline import named, register, split
from edgesift.fpga.layers import Matrix
from edgesift.fpga.units import Unit


class Neuron:
    """Takes SIMD inputs and weights a cycle, with the levels in turn. Pixels come as eight planes of bits.

    Counted from a step's inputs, its `starts` is due at `count_cycles`. Counted from a sum's last step, the
    thresholds are due at `total_cycles`, and the result is there at `cycles`.
    """

    def __init__(self, unit: Unit, layer: Matrix) -> None:
        self.module = m = Module()
        self.inputs = Signal(unit.ports * unit.word_bits)
        self.weights = Signal(unit.simd)
        self.outside = Signal(unit.ports)
        self.starts = Signal()
        self.thresholds = Signal(max(1, (2**layer.bits - 1) * layer.total_bits))
        self.result = Signal(layer.bits or layer.total_bits)

        count, self.count_cycles = self._count(unit, layer)
        terms = [
            (accumulator, place)
            for accumulator, level in zip(
                self._accumulate(unit, layer, count), layer.levels or (1,), strict=True
            )
            for place in range(level.bit_length())
            if level >> place & 1
        ]
        total, weighing = adder_tree(m, terms)
        total = named(m, total[: layer.total_bits])
        self.total_cycles = self.count_cycles + 1 + weighing
        self.cycles = self.total_cycles + (2 if layer.bits else 0)
        m.d.comb += self.result.eq(self._code(layer, total) if layer.bits else total)

    @property
    def ports(self) -> list[Signal]:
        return [self.inputs, self.weights, self.outside, self.starts, self.thresholds, self.result]

    def _count(self, unit: Unit, layer: Matrix) -> tuple[Value, int]:
        m, bits = self.module, (unit.simd * layer.most_per_input).bit_length()
        planes = [named(m, ~(plane ^ self.weights)) for plane in split(self.inputs, unit.simd)]
        if not layer.counts_halves:
            return count_bits(m, dict(enumerate(planes)), bits, from_pairs=True)
        taps = zip(self.outside, split(planes[0], unit.channels), strict=True)
        matches = Cat(register(m, Mux(outside, 0, tap)) for outside, tap in taps)
        outside = register(m, self.outside)
        columns = {
            place: outside for place in range(unit.channels.bit_length()) if unit.channels >> place & 1
        }
        columns[1] = named(m, Cat(matches, columns.get(1, Cat())))
        count, cycles = count_bits(m, columns, bits, from_pairs=False)
        return count, cycles + 1

    def _accumulate(self, unit: Unit, layer: Matrix, count: Value) -> list[Value]:
        """The accumulators turn in a ring past one adder. The smallest level comes first, and ends lowest."""
        bits = layer.most_per_pass.bit_length()
        ring = [Signal(bits, name="accumulator", reset_less=True) for _ in range(unit.passes)]
        if math.prod(unit.window_steps) > 1:
            count = count + Mux(self.starts, 0, ring[0])
        self.module.d.sync += [this.eq(after) for this, after in zip(ring, [*ring[1:], count], strict=True)]
        return ring[::-1]

    def _code(self, layer: Matrix, total: Value) -> Value:
        """The thresholds rise, so each bit of the number reached is the parity of every 2^bit-th of them."""
        m = self.module
        reached = register(m, Cat(total >= limit for limit in split(self.thresholds, layer.total_bits)))
        return register(m, Cat(reached[2**bit - 1 :: 2**bit].xor() for bit in range(layer.bits)))
