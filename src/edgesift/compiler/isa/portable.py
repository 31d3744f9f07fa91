"""Primitives in portable IR, for any vector unit that has no better instruction."""

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I16, I32, ROUNDER, Code, Value, Values, splat, vector
from edgesift.compiler.isa.base import DotProduct, Popcount


class FloatDot(DotProduct):
    kind = "float"
    accumulator = F32
    latency = 4

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.broadcast(F32, pointer, lanes)

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.load(vector(F32, lanes), pointer)

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        for x, w in zip(inputs, weights, strict=True):
            total = code.overloaded("fmuladd", x, w, total)
        return total


class Int16Dot(DotProduct):
    """Two 16-bit numbers a word, in portable IR."""

    kind = "int16"
    cycles = 0.62
    spare_registers = 2

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return self._operand(code, code.ir.bitcast(code.word(pointer, lanes), vector(I16, 2 * lanes)))

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return self._operand(code, code.load(vector(I16, 2 * lanes), pointer))

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        for x, w in zip(inputs, weights, strict=True):
            products = code.ir.mul(x, w)
            neighbours = (code.shuffle(products, range(first, products.type.count, 2)) for first in (0, 1))
            total = code.ir.add(total, code.ir.add(*neighbours))
        return total

    def _operand(self, code: Code, halves: Value) -> Value:
        return code.ir.sext(halves, vector(I32, halves.type.count))


class WidenedInt8Dot(Int16Dot):
    """A word's even bytes and then its odd ones, as 16-bit numbers. Exact for any weights."""

    kind = "int8 widened"
    cycles = 1.3
    spare_registers = 4
    operand_registers = 2

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        halves = code.ir.bitcast(code.word(pointer, lanes), vector(I16, 2 * lanes))
        even = code.ir.and_(halves, splat(I16, 2 * lanes, 255))
        odd = code.ir.lshr(halves, splat(I16, 2 * lanes, 8))
        return [self._operand(code, even), self._operand(code, odd)]

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        halves, eight = code.load(vector(I16, 2 * lanes), pointer), splat(I16, 2 * lanes, 8)
        even, odd = code.ir.ashr(code.ir.shl(halves, eight), eight), code.ir.ashr(halves, eight)
        return [self._operand(code, even), self._operand(code, odd)]

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        return super().accumulate(code, total, inputs[0], weights[0])


class BytePopcount(Popcount):
    cycles = 2.5
    spare_registers = 5

    def flush(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        for kind in (factor.type, total.type):
            wide, half = code.ir.bitcast(counts, kind), kind.element.width // 2
            low = code.ir.and_(wide, splat(kind.element, kind.count, 2**half - 1))
            counts = code.ir.add(low, code.ir.lshr(wide, splat(kind.element, kind.count, half)))
        return super().flush(code, total, counts, factor)


def requantize(code: Code, vectors: Values) -> Value:
    while len(vectors) > 1:
        vectors = [
            code.shuffle(a, range(2 * a.type.count), b)
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    count = vectors[0].type.count
    bits = code.ir.bitcast(code.ir.fadd(vectors[0], splat(F32, count, int(ROUNDER))), vector(I32, count))
    whole = code.ir.sub(bits, splat(I32, count, int(ROUNDER.view(np.int32))))
    saturated = code.minimum(code.maximum(whole, splat(I32, count, 0)), splat(I32, count, 255))
    return code.ir.trunc(saturated, vector(I8, count))
