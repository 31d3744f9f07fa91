"""From one, two or four vectors of floats to their bytes end to end: rounded half to even, and saturated."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I16, I32, Code, Value, splat, vector

Narrowing: TypeAlias = Callable[[Code, Sequence[Value]], Value]

ROUNDER = np.float32(1.5 * 2**23)
"""Adding this rounds a float to a whole number, and leaves that number in the low bits."""
ROUNDS_UP_TO = 2.0**21
"""The largest size of value that may be narrowed."""


def narrow_portably(code: Code, vectors: Sequence[Value]) -> Value:
    while len(vectors) > 1:
        vectors = [
            code.pick(a, range(2 * a.type.count), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    count = vectors[0].type.count
    bits = code.ir.bitcast(code.ir.fadd(vectors[0], splat(F32, count, int(ROUNDER))), vector(I32, count))
    whole = code.ir.sub(bits, splat(I32, count, int(ROUNDER.view(np.int32))))
    saturated = code.minimum(code.maximum(whole, splat(I32, count, 0)), splat(I32, count, 255))
    return code.ir.trunc(saturated, vector(I8, count))


def narrow_by_packing(code: Code, vectors: Sequence[Value]) -> Value:
    """x86's packs saturate, but work within 128 bits; one shuffle at the end puts the words in order."""
    lanes, count = vectors[0].type.count, len(vectors)
    pack = {8: "llvm.x86.avx2.{}", 16: "llvm.x86.avx512.{}.512"}[lanes].format
    whole = [code.call(f"llvm.lrint.v{lanes}i32.v{lanes}f32", vector(I32, lanes), value) for value in vectors]
    whole *= 4 // count
    halves = [
        code.call(pack("packssdw"), vector(I16, 2 * lanes), *whole[first : first + 2]) for first in (0, 2)
    ]
    words = code.ir.bitcast(code.call(pack("packuswb"), vector(I8, 4 * lanes), *halves), vector(I32, lanes))
    in_order = code.pick(words, [4 * part + index for index in range(count) for part in range(lanes // 4)])
    return code.ir.bitcast(in_order, vector(I8, count * lanes))
