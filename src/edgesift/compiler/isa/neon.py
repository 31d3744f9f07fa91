"""The primitives of ARM's NEON. Cycles are a Cortex-A72's, or for the dot product a Cortex-A76's.

Neither CPU multiplies unsigned bytes by signed ones, so inputs lose 128 and the bias makes up for it.
"""

from functools import reduce

from edgesift.compiler.ir.builder import F32, I8, I16, I32, Code, Value, Values, splat, type_suffix, vector
from edgesift.compiler.isa.base import DotProduct, PairedInt8Dot, Popcount
from edgesift.compiler.isa.portable import FloatDot, Int16Dot


class _ByLane(DotProduct):
    """The instruction takes a word from any lane, so one register holds a pixel's whole run."""

    def holds_inputs(self, pixels: int, vectors: int) -> bool:
        return True

    def registers(self, pixels: int, vectors: int) -> int:
        return pixels * vectors + pixels + self.run + self.spare_registers


class LaneFloatDot(_ByLane, FloatDot):
    def inputs(self, code: Code, pointer: Value, lanes: int, words: int) -> list[Value]:
        run = code.load(vector(F32, 4), pointer)
        return [code.shuffle(run, [word] * lanes) for word in range(words)]


class _Signed(DotProduct):
    input_offset = 128

    def inputs(self, code: Code, pointer: Value, lanes: int, words: int) -> list[Value]:
        loaded = code.load(vector(I8, 16), pointer)
        run = code.ir.bitcast(code.ir.xor(loaded, splat(I8, 16, 128)), vector(I32, 4))
        return [code.ir.bitcast(code.shuffle(run, [word] * lanes), loaded.type) for word in range(words)]


class Sdot(_ByLane, _Signed):
    kind = "int8 dot"

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        for x, w in zip(inputs, weights, strict=True):
            total = code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, w, x)
        return total


class PairedSmullDot(_Signed, PairedInt8Dot):
    """Products add up in 16 bits through a run, which the weights that suit AVX2 allow here too."""

    cycles = 2.0
    spare_registers = 7

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        return code.ir.add(total, _long_pairs(code, _pairs(code, *_long_products(code, inputs, weights))))


class WidenedSmullDot(_Signed):
    kind = "int8 widened"
    cycles = 3.0
    spare_registers = 4

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        low, high = (_long_pairs(code, half) for half in _long_products(code, inputs, weights))
        return code.ir.add(total, _pairs(code, low, high))


class Int16SmullDot(Int16Dot):
    cycles = 2.5
    spare_registers = 4

    def _operand(self, code: Code, halves: Value) -> Value:
        return halves

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        return code.ir.add(total, _pairs(code, *_long_products(code, inputs, weights)))


class CntPopcount(Popcount):
    cycles = 1.5
    spare_registers = 4

    def flush(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        return super().flush(code, total, _long_pairs(code, _long_pairs(code, counts, "u"), "u"), factor)


def shuffle(code: Code, table: Value, indices: Value) -> Value:
    return code.call("llvm.aarch64.neon.tbl1.v16i8", indices.type, table, indices)


def requantize(code: Code, vectors: Values) -> Value:
    whole = (code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", vector(I32, 4), each) for each in vectors)
    halves = [code.call("llvm.aarch64.neon.sqxtun.v4i16", vector(I16, 4), each) for each in whole]
    octets = [
        code.call("llvm.aarch64.neon.uqxtn.v8i8", vector(I8, 8), code.shuffle(pair[0], range(8), pair[-1]))
        for pair in (halves[first : first + 2] for first in range(0, len(halves), 2))
    ]
    return code.shuffle(octets[0], range(4 * len(vectors)), octets[-1])


def _long_products(code: Code, inputs: Values, weights: Values) -> list[Value]:
    """The sums of products, twice as wide, for the low and the high half of the vectors."""
    half = weights[0].type.count // 2
    wide = vector(I16 if half == 8 else I32, half)
    name = f"llvm.{'aarch64.neon.smull' if _is_64_bit(code) else 'arm.neon.vmulls'}.{type_suffix(wide)}"
    return [
        reduce(
            code.ir.add,
            (
                code.call(name, wide, code.shuffle(w, lanes), code.shuffle(x, lanes))
                for x, w in zip(inputs, weights, strict=True)
            ),
        )
        for lanes in (range(half), range(half, 2 * half))
    ]


def _pairs(code: Code, low: Value, high: Value) -> Value:
    """The sums of neighbouring lanes, of two vectors end to end."""
    count = low.type.count
    if _is_64_bit(code):
        return code.overloaded("aarch64.neon.addp", low, high)
    halves = range(count // 2), range(count // 2, count)
    low, high = (
        code.overloaded("arm.neon.vpadd", *(code.shuffle(each, half) for half in halves))
        for each in (low, high)
    )
    return code.shuffle(low, range(count), high)


def _long_pairs(code: Code, value: Value, sign: str = "s") -> Value:
    """The sums of neighbouring lanes, twice as wide."""
    narrower = value.type
    wider = vector(I16 if narrower.count == 16 else I32, narrower.count // 2)
    name = f"llvm.aarch64.neon.{sign}addlp" if _is_64_bit(code) else f"llvm.arm.neon.vpaddl{sign}"
    return code.call(f"{name}.{type_suffix(wider)}.{type_suffix(narrower)}", wider, value)


def _is_64_bit(code: Code) -> bool:
    return bool(code.index.width == 64)
