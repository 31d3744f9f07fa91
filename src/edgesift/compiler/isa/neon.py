"""ARM's vector primitives. Cycles are a Cortex-A72's, or for the dot product a Cortex-A76's.

Neither CPU multiplies unsigned bytes by signed ones, so inputs lose 128 and the bias makes up for it.
"""

from collections.abc import Sequence
from functools import reduce

from edgesift.compiler.ir.builder import F32, I8, I16, I32, Code, Value, splat, vector
from edgesift.compiler.isa.popcount import PortableCount
from edgesift.compiler.isa.x86 import Floats, Halves, PairedBytes, Product


class _ByLane(Product):
    """The instruction takes a word from any lane, so one register holds a pixel's whole run."""

    def holds_inputs(self, pixels: int, vectors: int) -> bool:
        return True

    def registers(self, pixels: int, vectors: int) -> int:
        return pixels * vectors + pixels + self.run + self.spare_registers


class LaneFloats(_ByLane, Floats):
    def inputs(self, code: Code, pointer: Value, lanes: int, words: int) -> list[Value]:
        run = code.load(vector(F32, 4), pointer)
        return [code.pick(run, [word] * lanes) for word in range(words)]


class _Signed(Product):
    input_offset = 128

    def inputs(self, code: Code, pointer: Value, lanes: int, words: int) -> list[Value]:
        loaded = code.load(vector(I8, 16), pointer)
        run = code.ir.bitcast(code.ir.xor(loaded, splat(I8, 16, 128)), vector(I32, 4))
        return [code.ir.bitcast(code.pick(run, [word] * lanes), loaded.type) for word in range(words)]


class SignedDot(_ByLane, _Signed):
    name = "int8 dot"

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        for x, w in zip(inputs, weights, strict=True):
            total = code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, w, x)
        return total


class LongBytes(_Signed, PairedBytes):
    """Products add up in 16 bits through a run, which the weights that suit AVX2 allow here too."""

    cycles = 2.0
    spare_registers = 7

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        return code.ir.add(total, _long_pairs(code, _pairs(code, *_long_products(code, inputs, weights))))


class AnyBytes(_Signed):
    name = "int8 widened"
    cycles = 3.0
    spare_registers = 4

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        low, high = (_long_pairs(code, half) for half in _long_products(code, inputs, weights))
        return code.ir.add(total, _pairs(code, low, high))


class LongHalves(Halves):
    cycles = 2.5
    spare_registers = 4

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.ir.bitcast(code.word(pointer, lanes), vector(I16, 2 * lanes))

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.load(vector(I16, 2 * lanes), pointer)

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        return code.ir.add(total, _pairs(code, *_long_products(code, inputs, weights)))


class ByteCount(PortableCount):
    cycles = 1.5
    spare_registers = 4

    def settle(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        words = _long_pairs(code, _long_pairs(code, counts, "u"), "u")
        return code.ir.add(total, code.ir.mul(words, code.ir.sext(code.pick(factor, range(4)), total.type)))


def shuffle(code: Code, table: Value, picks: Value) -> Value:
    return code.call("llvm.aarch64.neon.tbl1.v16i8", picks.type, table, picks)


def narrow(code: Code, vectors: Sequence[Value]) -> Value:
    whole = (code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", vector(I32, 4), each) for each in vectors)
    halves = [code.call("llvm.aarch64.neon.sqxtun.v4i16", vector(I16, 4), each) for each in whole]
    octets = [
        code.call("llvm.aarch64.neon.uqxtn.v8i8", vector(I8, 8), code.pick(pair[0], range(8), pair[-1]))
        for pair in (halves[first : first + 2] for first in range(0, len(halves), 2))
    ]
    return code.pick(octets[0], range(4 * len(vectors)), octets[-1])


def _long_products(code: Code, inputs: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
    """The sums of products, twice as wide, for the low and the high half of the vectors."""
    half = weights[0].type.count // 2
    wide = vector(I16 if half == 8 else I32, half)
    name = f"v{half}{wide.element.intrinsic_name}"
    name = f"llvm.aarch64.neon.smull.{name}" if _is_64_bit(code) else f"llvm.arm.neon.vmulls.{name}"
    return [
        reduce(
            code.ir.add,
            (
                code.call(name, wide, code.pick(w, lanes), code.pick(x, lanes))
                for x, w in zip(inputs, weights, strict=True)
            ),
        )
        for lanes in (range(half), range(half, 2 * half))
    ]


def _pairs(code: Code, low: Value, high: Value) -> Value:
    """The sums of neighbouring lanes, of two vectors end to end."""
    count, kind = low.type.count, low.type.element
    if _is_64_bit(code):
        return code.call(f"llvm.aarch64.neon.addp.v{count}{kind.intrinsic_name}", low.type, low, high)
    name, halves = (
        f"llvm.arm.neon.vpadd.v{count // 2}{kind.intrinsic_name}",
        (range(count // 2), range(count // 2, count)),
    )
    low, high = (
        code.call(name, vector(kind, count // 2), *(code.pick(each, half) for half in halves))
        for each in (low, high)
    )
    return code.pick(low, range(count), high)


def _long_pairs(code: Code, value: Value, sign: str = "s") -> Value:
    """The sums of neighbouring lanes, twice as wide."""
    narrower = value.type
    wider = vector(I16 if narrower.count == 16 else I32, narrower.count // 2)
    name = f"llvm.aarch64.neon.{sign}addlp" if _is_64_bit(code) else f"llvm.arm.neon.vpaddl{sign}"
    types = ".".join(f"v{kind.count}{kind.element.intrinsic_name}" for kind in (wider, narrower))
    return code.call(f"{name}.{types}", wider, value)


def _is_64_bit(code: Code) -> bool:
    return bool(code.index.width == 64)
