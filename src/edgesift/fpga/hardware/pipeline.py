"""Registers, counters and beats.

Nothing here can stall. A unit starts a row only when the next has room for it, so no ready signal has to
reach the arithmetic, and only the flags that mark beats need a reset.
"""

from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Signal, Value


@dataclass(frozen=True)
class Beats:
    valid: Value
    data: Value


def register(m: Module, value: Value, cycles: int = 1) -> Value:
    for _ in range(cycles if len(value) else 0):
        held = Signal(value.shape(), reset_less=True)
        m.d.sync += held.eq(value)
        value = held
    return value


def flag(m: Module, value: Value, cycles: int = 1) -> Value:
    """A delay that a reset clears."""
    if not cycles:
        return value
    flags = Signal(len(value) * cycles)
    m.d.sync += flags.eq(Cat(value, flags))
    return flags[-len(value) :]


def named(m: Module, value: Value) -> Value:
    """Amaranth builds an expression anew wherever it is used, and a signal only once."""
    wire = Signal(value.shape())
    m.d.comb += wire.eq(value)
    return wire


class Counter:
    """Counts the cycles in which `step` is set, from 0 to `count` − 1 and round again."""

    def __init__(self, m: Module, count: int, step: Value) -> None:
        self.index, self.is_last, self.wraps = Const(0, 1), Const(1, 1), step
        if count > 1:
            self.index, self.is_last = Signal(range(count), name="index"), Signal(name="is_last")
            self.wraps = named(m, step & self.is_last)
            with m.If(step):
                m.d.sync += self.index.eq(Mux(self.is_last, 0, self.index + 1))
                m.d.sync += self.is_last.eq(self.index == count - 2)


def deserialise(m: Module, valid: Value, parts: list[Value], count: int) -> tuple[Value, list[Value]]:
    """Joins `count` beats of each part, the first lowest. The wholes hold for the cycle that is flagged."""
    if count == 1:
        return valid, parts
    wholes = [Signal(count * len(part), name="whole", reset_less=True) for part in parts]
    with m.If(valid):
        m.d.sync += [
            whole.eq(Cat(whole[len(part) :], part)) for whole, part in zip(wholes, parts, strict=True)
        ]
    return flag(m, Counter(m, count, valid).wraps), wholes


def serialise(m: Module, beats: Beats, count: int) -> Beats:
    """Splits a beat into `count` in a row, the lowest first. Beats must come at least that far apart."""
    if count == 1:
        return Beats(flag(m, beats.valid), register(m, beats.data))
    whole, busy = Signal(len(beats.data), reset_less=True), Signal()
    counter = Counter(m, count, busy)
    m.d.sync += busy.eq(beats.valid | busy & ~counter.is_last)
    with m.If(beats.valid):
        m.d.sync += whole.eq(beats.data)
    data, index, valid, width = whole, counter.index, busy, len(whole) // count
    while len(index):
        # A LUT chooses among four, so a register follows every second bit of the index.
        for _ in range(min(2, len(index))):
            half = width << len(index) - 1
            data, index = named(m, Mux(index[-1], data[half:], data[:half])), index[:-1]
        data, index, valid = register(m, data), register(m, index), flag(m, valid)
    return Beats(valid, data)


def credit_counter(m: Module, start: int, most: int, earned: Value, spent: Value) -> Value:
    """Keeps a balance within ±`most`, and tells whether it is 0 or more."""
    balance = Signal(range(-most, most + 1), init=start)
    m.d.sync += balance.eq(balance + earned - spent)
    return ~balance[-1]


def split(value: Value, width: int) -> list[Value]:
    return [value[start : start + width] for start in range(0, len(value), width)]
