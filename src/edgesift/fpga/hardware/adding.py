"""Pipelined adder and compressor trees. Each function returns its sum and the cycles that it takes."""

from collections import defaultdict

from amaranth import Cat, Const, Module, Value

from edgesift.fpga.hardware.pipeline import named, register

_ROWS = 3
"""A bit heap of this height is left to the adders' carry chains."""


def adder_tree(m: Module, terms: list[tuple[Value, int]]) -> tuple[Value, int]:
    """Σ value << shift, by a tree of adders."""
    terms, cycles = sorted(terms, key=lambda term: term[1]), 0
    while len(terms) > 1:
        sums = [
            (_shifted_sum(low, high, up - shift), shift)
            for (low, shift), (high, up) in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms = [(register(m, value), shift) for value, shift in sums + terms[2 * len(sums) :]]
        cycles += 1
    value, shift = terms[0]
    return value.shift_left(shift), cycles


def _shifted_sum(low: Value, high: Value, shift: int) -> Value:
    if not 0 < shift < len(low):
        return low + high.shift_left(shift)
    total = Cat(low[:shift], low.shift_right(shift) + high)
    return total.as_signed() if low.shape().signed or high.shape().signed else total


def count_bits(m: Module, columns: dict[int, Value], bits: int, from_pairs: bool) -> tuple[Value, int]:
    """Σ popcount(column) << place, which must fit in `bits`.

    Three LUTs turn six bits of a column into three, one for each of three columns. Bits that come
    `from_pairs` of signals start in threes, which fill a LUT's six inputs too. The operators work on whole
    columns, which keeps them few, and so Amaranth and simulators quick.
    """
    cycles = 0
    while not cycles or max(map(len, columns.values())) > _ROWS:
        parts = defaultdict(list)
        for place, column in columns.items():
            for carry, part in _compressed(m, column, in_sixes=bool(cycles) or not from_pairs):
                parts[place + carry].append(part)
        columns = {place: register(m, Cat(part)) for place, part in parts.items() if place < bits}
        cycles += 1
    rows = []
    for row in range(max(map(len, columns.values()))):
        places = [place for place, column in columns.items() if len(column) > row]
        span = range(min(places), max(places) + 1)
        rows.append((Cat(columns[at][row] if at in places else Const(0, 1) for at in span), min(places)))
    total, more = adder_tree(m, rows)
    return total[:bits], cycles + more


def _compressed(m: Module, column: Value, in_sixes: bool) -> list[tuple[int, Value]]:
    """Fewer bits of the same sum, each part with how many places it moves up."""
    parts = []
    if sixes := (len(column) + 1) // 6 * in_sixes:
        padded = named(m, Cat(column, Const(0, 1)))
        ones, twos = _full_adders(m, padded[: 6 * sixes])
        one, other = ones[:sixes], ones[sixes:]
        middle, top = _full_adders(m, named(m, Cat(twos, one & other)))
        parts += [(0, one ^ other), (1, middle), (2, top)]
        column = column[6 * sixes :]
    if threes := len(column) // 3:
        parts += enumerate(_full_adders(m, column[: 3 * threes]))
        column = column[3 * threes :]
    return [*parts, (0, column)] if len(column) else parts


def _full_adders(m: Module, bits: Value) -> tuple[Value, Value]:
    count = len(bits) // 3
    a, b, c = bits[:count], bits[count : 2 * count], bits[2 * count :]
    differ = named(m, a ^ b)
    return named(m, differ ^ c), named(m, a & b | differ & c)
