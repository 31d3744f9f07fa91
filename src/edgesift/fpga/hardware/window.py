"""The sliding-window unit: a ring buffer of input rows, and the loops that read it for each output pixel.

Flow control is by credits, in whole rows. A unit starts a row when its input rows have arrived and the next
unit has room, and returns credits to its own writer for the rows that it no longer needs.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory

from edgesift.fpga.hardware.pipeline import Beats, Counter, credit_counter, flag, named, register, serialise
from edgesift.fpga.layers import Matrix
from edgesift.fpga.resources import Store
from edgesift.fpga.units import Unit
from edgesift.model import Array

READ_CYCLES = 3
"""From a step of the loops to its taps."""


@dataclass(frozen=True)
class Credits:
    """Credit-based flow control: what a writer knows of the buffer that it fills."""

    rows: int
    most_freed: int
    freed: Signal
    """How many rows became free in this cycle."""
    interval: int
    """The fewest cycles from one pixel to the next."""

    def has_row(self, m: Module, taking: Value) -> Value:
        return credit_counter(m, self.rows - 1, self.rows + 2 * self.most_freed, self.freed, taking)


class Loops:
    """Nested loops that take a step a cycle, and the addresses that follow them."""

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


@dataclass(frozen=True)
class Taps:
    loops: Loops
    words: list[Value]
    outside: list[Value]
    """For each word, whether its tap fell on padding."""


def credits_for(unit: Unit, store: Store) -> Credits:
    most = int(_freed(unit).max())
    return Credits(store.depth // unit.row_words, most, Signal(range(most + 1), name="freed"), unit.words)


def slide(m: Module, unit: Unit, store: Store, pixels: Beats, own: Credits, after: Credits) -> Taps:
    """A pixel's words lie one after another: each level's parts in a matrix, each fold's codes in a pool."""
    layer, words = unit.layer, serialise(m, pixels, unit.words)
    loops = _loops(m, unit, flag(m, Counter(m, unit.row_words, words.valid).wraps), own, after)
    bits, (top, left, _, _) = (store.depth - 1).bit_length(), layer.window.padding
    written = Signal(bits)
    m.d.sync += written.eq(written + words.valid)
    corner = loops.follow(
        bits,
        start=-top * unit.row_words - left * unit.words,
        image=layer.shape[0] * unit.row_words,
        row=layer.window.stride[0] * unit.row_words,
        column=layer.window.stride[1] * unit.words,
        fold=0 if isinstance(layer, Matrix) else 1,
        down=unit.taps[0] * unit.row_words,
        across=unit.taps[1] * unit.words,
        part=1,
        level=unit.window_steps[2],
    )
    rows_outside, columns_outside = _outside(m, unit, loops, 0), _outside(m, unit, loops, 1)
    fill = int.from_bytes(bytes(layer.centre), "little") if isinstance(layer, Matrix) else 0
    taps = Taps(loops, [], [])
    for down, across in product(*map(range, unit.taps)):
        m.submodules[f"rows_{down}_{across}"] = ring = memory(store)
        writer, reader = ring.write_port(), ring.read_port()
        m.d.comb += [writer.addr.eq(written), writer.data.eq(words.data), writer.en.eq(words.valid)]
        offset = (down * unit.row_words + across * unit.words) % store.depth
        m.d.comb += reader.addr.eq(register(m, (corner + offset)[:bits]))
        outside = (
            register(m, rows_outside[down] | columns_outside[across]) if layer.overhangs else Const(0, 1)
        )
        taps.words.append(register(m, Mux(outside, fill, reader.data) if layer.overhangs else reader.data))
        taps.outside.append(register(m, outside))
    return taps


def memory(store: Store) -> Memory:
    """No word is used in the cycle in which it is written, so synthesis need not guard against that."""
    attributes = {"ram_style": "block" if store.in_blocks else "distributed", "no_rw_check": 1}
    return Memory(shape=store.width, depth=store.depth, init=[], attrs=attributes)


def _loops(m: Module, unit: Unit, row_arrived: Value, own: Credits, after: Credits) -> Loops:
    (rows, columns), (down, across, parts) = unit.layer.positions, unit.window_steps
    running, resting, starts = Signal(), Signal(), Signal()
    loops = Loops(
        m,
        named(m, running & ~resting),
        level=unit.passes,
        part=parts,
        across=across,
        down=down,
        fold=unit.folds,
        column=columns,
        row=rows,
    )
    if after.interval > unit.steps:
        rest = Counter(m, after.interval - unit.steps, resting)
        m.d.sync += resting.eq(loops["fold"].wraps | resting & ~rest.is_last)

    ends, row = unit.layer.rows_held[1], loops["row"].index
    more = np.diff(ends, append=ends[0] + unit.layer.shape[0])
    # The next row's needs are counted as this one starts, so that the balance is ready when it ends.
    most = own.rows + 2 * unit.layer.shape[0]
    has_input = credit_counter(m, -int(ends[0]), most, row_arrived, Mux(starts, _by_row(more, row), 0))
    m.d.comb += starts.eq(~running & ~resting & has_input & after.has_row(m, starts))
    m.d.sync += running.eq(starts | running & ~loops["column"].wraps)
    m.d.comb += own.freed.eq(flag(m, Mux(loops["column"].wraps, _by_row(_freed(unit), row), 0), READ_CYCLES))
    return loops


def _freed(unit: Unit) -> Array:
    """How many input rows each output row is the last to need."""
    return np.diff(unit.layer.rows_held[0], append=unit.layer.shape[0])


def _by_row(amounts: Array, row: Value) -> Value:
    usual = int(np.bincount(amounts).argmax())
    amount = Const(usual)
    for index in np.flatnonzero(amounts != usual).tolist():
        amount = Mux(row == index, int(amounts[index]), amount)
    return amount


def _outside(m: Module, unit: Unit, loops: Loops, axis: int) -> list[Value]:
    """Along an axis, whether each tap is off the input, a cycle after its step."""
    window, length = unit.layer.window, unit.layer.shape[axis]
    if not unit.layer.overhangs:
        return []
    outer, inner = (("row", "down"), ("column", "across"))[axis]
    bits, start = (length + 2 * window.size[axis]).bit_length(), window.padding[axis]
    place = loops.follow(bits, **{outer: window.stride[axis], inner: unit.taps[axis]})
    return [
        register(m, (place < start - tap) | (place >= start + length - tap)) for tap in range(unit.taps[axis])
    ]
