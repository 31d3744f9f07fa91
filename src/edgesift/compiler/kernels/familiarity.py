"""The out-of-distribution check, step for step as in `Familiarity.is_unfamiliar`."""

from functools import reduce

import numpy as np
from llvmlite import ir

from edgesift.compiler.ir.builder import I8, I16, I32, POINTER, Code, Value, splat, type_suffix, vector
from edgesift.compiler.ir.layout import Constants
from edgesift.model import Model
from edgesift.model.familiarity import Familiarity, Patches


def is_unfamiliar(code: Code, model: Model, weights: Constants, constants: Value, image: Value) -> Value:
    """Emits into a function whose `constants` argument points at `weights`, and gives one bit."""
    familiar = model.familiar
    if familiar is None:
        return ir.IntType(1)(0)
    grid = familiar.grid
    with code.ir.goto_entry_block():
        sums, words = code.ir.alloca(I32, grid * grid), code.ir.alloca(I16, 2 * grid)
    sums.type = words.type = POINTER
    statistics = _read_patches(code, Patches.of(model.preprocessing.shape, grid), image, sums)
    statistics.append(_compare_cells(code, familiar, sums, words))
    outside = [
        code.ir.or_(code.ir.icmp_signed("<", value, I32(low)), code.ir.icmp_signed(">", value, I32(high)))
        for value, low, high in zip(
            statistics, familiar.lowest.tolist(), familiar.highest.tolist(), strict=True
        )
    ]
    if familiar.hashes is not None:
        # Two words of zeros make a whole vector of each hash.
        code.store(I32(0), code.at(words, 2 * familiar.hashes.shape[1]))
        known = code.at(constants, weights.add(np.pad(familiar.hashes, ((0, 0), (0, 2)))))
        bits = _bits_to_nearest(code, code.load(vector(I16, 2 * grid), words), known, len(familiar.hashes))
        outside.append(code.ir.icmp_signed(">", bits, I16(familiar.most_bits)))
    return reduce(code.ir.or_, outside)


def _read_patches(code: Code, at: Patches, image: Value, sums: Value) -> list[Value]:
    """Stores each cell's sum, and gives the brightness, the colour and the detail."""
    narrow, wide = vector(I16, at.span), vector(I32, at.span)
    totals = dict.fromkeys(range(3), wide(None))
    with code.loop(at.grid, totals) as down, code.loop(at.grid, totals) as across:
        patch = dict.fromkeys(totals, narrow(None))
        with code.loop(at.rows, patch) as row:
            start = code.at(image, (down, at.cell_down), (across, at.cell_across), (row, at.row_step))
            own, *others = (
                code.load(vector(I8, at.span), code.at(start, step)) for step in (0, 1, at.diagonal)
            )
            gaps = [
                code.ir.sub(code.overloaded("umax", own, other), code.overloaded("umin", own, other))
                for other in others
            ]
            for key, value in enumerate((own, *gaps)):
                patch[key] = code.ir.add(patch[key], code.ir.zext(value, narrow))
        # At most 8 × 32 bytes, whose sum fits 16 bits.
        cell = code.ir.zext(_total(code, patch[0]), I32)
        code.store(cell, code.at(sums, (down, 4 * at.grid), (across, 4)))
        for key in totals:
            totals[key] = code.ir.add(totals[key], code.ir.zext(patch[key], wide))
    totals[1] = code.ir.mul(totals[1], wide(at.is_colour.astype(int).tolist()))
    return [_total(code, lanes) for lanes in totals.values()]


def _compare_cells(code: Code, familiar: Familiarity, sums: Value, words: Value) -> Value:
    """Gives the contrast, and stores the hash if there are any to compare it with."""
    grid = familiar.grid
    row, state = vector(I32, grid), {"contrast": splat(I32, grid, 0)}
    with code.loop(grid - 1, state) as down:
        start = code.at(sums, (down, 4 * grid))
        own = code.load(row, start)
        for half, step in enumerate((1, grid)):
            other = code.load(row, code.at(start, 4 * step))
            gap = code.ir.sub(code.maximum(own, other), code.minimum(own, other))
            state["contrast"] = code.ir.add(state["contrast"], gap)
            if familiar.hashes is not None:
                word = code.ir.bitcast(code.ir.icmp_signed(">", other, own), I16)
                code.store(word, code.at(words, (down, 2), 2 * half * (grid - 1)))
    return _total(code, state["contrast"])


def _bits_to_nearest(code: Code, own: Value, known: Value, count: int) -> Value:
    state = {"bits": I16(2**15 - 1)}
    with code.loop(count, state) as index:
        other = code.load(own.type, code.at(known, (index, 2 * own.type.count)))
        bits = _total(code, code.overloaded("ctpop", code.ir.xor(own, other)))
        state["bits"] = code.minimum(state["bits"], bits)
    return state["bits"]


def _total(code: Code, lanes: Value) -> Value:
    return code.call(f"llvm.vector.reduce.add.{type_suffix(lanes.type)}", lanes.type.element, lanes)
