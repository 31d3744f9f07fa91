"""From the last layer's totals to float32 logits and the class that leads, a class a cycle."""

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, signed

from edgesift.fpga.hardware.adding import adder_tree
from edgesift.fpga.hardware.library import TABLE_CYCLES, Library, as_bits
from edgesift.fpga.hardware.pipeline import Beats, Counter, flag, named, register
from edgesift.fpga.logits import SIGNIFICANT_BITS, Logits, Step

_EXPONENT_BIAS = 127


def argmax(m: Module, library: Library, name: str, logits: Logits, totals: Beats) -> Beats:
    """Each beat is a logit, and above it the first class so far with the largest."""
    beats = totals
    for index, step in enumerate(logits.steps):
        beats = _apply(m, library, f"{name}_constants_{index}", step, beats)
        if step.rounds:
            beats = _rounded(m, beats)
    return _running_argmax(m, logits.classes, _as_float(m, beats, logits.steps[-1].exponent))


def _apply(m: Module, library: Library, name: str, step: Step, beats: Beats) -> Beats:
    value, cycles, constant = beats.data, 0, Const(step.constants[0])
    if len(set(step.constants)) > 1:
        rows = as_bits(np.array(step.constants, object), step.constant_bits)
        constant = library.table(m, name, rows, Counter(m, len(rows), beats.valid).index).as_signed()
        value, cycles = register(m, value, TABLE_CYCLES), TABLE_CYCLES
    if step.multiplies:
        factors = [constant] * (len(value) - 1) + [-constant]
        terms = [(register(m, Mux(value[place], factor, 0)), place) for place, factor in enumerate(factors)]
        cycles += 1
    else:
        terms = [(value, step.shift), (constant, 0)]
    total, more = adder_tree(m, terms)
    result = Signal(signed(step.bits))
    m.d.comb += result.eq(total)
    return Beats(flag(m, beats.valid, cycles + more), result)


def _rounded(m: Module, beats: Beats) -> Beats:
    """To 24 significant bits, with halves going to the even neighbour."""
    value = beats.data
    excess = value[SIGNIFICANT_BITS:-1]
    dropped = named(m, Mux(value[-1], ~excess, excess))
    for doubling in range((len(excess) - 1).bit_length()):
        dropped = named(m, dropped | dropped.shift_right(1 << doubling))
    dropped, value = register(m, dropped), register(m, value)
    lowest_kept = dropped ^ dropped[1:]
    is_odd = register(m, (value[1:] & lowest_kept).any())
    dropped, value = register(m, dropped), register(m, value)
    raised = register(m, (Cat(is_odd, value) + Cat(is_odd, dropped[1:]))[1 : len(value) + 1])
    dropped = register(m, dropped)
    result = Cat(raised[: len(dropped)] & ~dropped, raised[len(dropped) :])
    return Beats(flag(m, beats.valid, 4), register(m, result.as_signed()))


def _as_float(m: Module, beats: Beats, exponent: int) -> Beats:
    """The bits of value × 2^exponent, for a value that needs no rounding."""
    bits = len(beats.data) - 1
    size, sign = register(m, abs(beats.data)[:bits]), beats.data[-1]
    shifts = Cat()
    for doubling in reversed(range((bits - 1).bit_length())):
        is_clear = named(m, ~size[-(1 << doubling) :].any())
        size = register(m, Mux(is_clear, size.shift_left(1 << doubling)[:bits], size))
        shifts = register(m, Cat(is_clear, shifts))
    biased = (_EXPONENT_BIAS + exponent + bits - 1 - shifts + Const(0, 8))[:8]
    fraction = Cat(Const(0, SIGNIFICANT_BITS), size)[-SIGNIFICANT_BITS:-1]
    result = Cat(fraction, Mux(size[-1], biased, 0), register(m, sign, len(shifts) + 1))
    return Beats(flag(m, beats.valid, len(shifts) + 2), register(m, result))


def _running_argmax(m: Module, classes: int, logits: Beats) -> Beats:
    size, sign = logits.data[:31], logits.data[31]
    rank: Value = register(m, Cat(Mux(sign, ~size, size), ~sign))
    valid = flag(m, logits.valid)
    counter = Counter(m, classes, valid)
    best, leader = Signal(32, reset_less=True), Signal(range(classes), reset_less=True)
    with m.If(valid & ((counter.index == 0) | (rank > best))):
        m.d.sync += [best.eq(rank), leader.eq(counter.index)]
    return Beats(flag(m, valid), Cat(register(m, logits.data, 2), leader))
