"""Nested loops that take a step a cycle, and the addresses that follow them."""

from amaranth import Cat, Const, Module, Mux, Signal, Value

from edgesift.fpga.hardware.pipeline import Counter


class Loops:
    def __init__(self, m: Module, step: Value, **counts: int) -> None:
        """The loops are named from the innermost out."""
        self._m, self.step, self._counts = m, step, counts
        self._counters: dict[str, Counter] = {}
        for name, count in counts.items():
            self._counters[name] = Counter(m, count, step)
            step = self._counters[name].wraps

    def __getitem__(self, name: str) -> Counter:
        return self._counters[name]

    def at_start(self, *names: str) -> Value:
        return ~Cat(self[name].index for name in names).any()

    def follow(self, bits: int, start: int = 0, image: int = 0, **strides: int) -> Value:
        """start + Σ stride × index, modulo 2^bits. It moves on by `image` each time that all loops end."""
        increments, covered = [], 0
        for name, count in self._counts.items():
            if count > 1:
                increments.append((self[name].is_last, strides.get(name, 0) - covered))
                covered += (count - 1) * strides.get(name, 0)
        increment = Const((image - covered) % 2**bits, bits)
        for is_last, amount in reversed(increments):
            increment = Mux(is_last, increment, amount % 2**bits)
        place = Signal(bits, init=start % 2**bits)
        with self._m.If(self.step):
            self._m.d.sync += place.eq(place + increment)
        return place
