"""The primitives of AVX2, AVX-VNNI and AVX-512."""

from functools import reduce

from edgesift.compiler.ir.builder import I8, I16, I32, Code, Value, Values, splat, vector
from edgesift.compiler.isa.base import DotProduct, PairedInt8Dot, Popcount


class VnniDot(DotProduct):
    """VNNI: four products straight into 32 bits."""

    kind = "int8 dot"
    latency = 5

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        return code.call(
            f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, inputs[0], weights[0]
        )


class MaddubsDot(PairedInt8Dot):
    """AVX2's vpmaddubsw, and then one vpmaddwd for the whole run."""

    cycles = 0.78
    spare_registers = 3

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        pairs = (
            code.call("llvm.x86.avx2.pmadd.ub.sw", vector(I16, 16), x, w)
            for x, w in zip(inputs, weights, strict=True)
        )
        widened = code.call(
            "llvm.x86.avx2.pmadd.wd", total.type, reduce(code.ir.add, pairs), splat(I16, 16, 1)
        )
        return code.ir.add(total, widened)


class VpopcntPopcount(Popcount):
    """AVX-512's vpopcntd."""

    kind = "binary popcount"
    cycles = 0.75
    most_words = (2**15 - 1) // 32
    counter = I32

    def _ones(self, code: Code, bits: Value) -> Value:
        return code.overloaded("ctpop", code.ir.bitcast(bits, vector(I32, bits.type.count // 4)))

    def flush(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        # The upper half of each count is zero.
        return code.ir.add(total, _pmaddwd(code, code.ir.bitcast(counts, factor.type), factor))


class NibblePopcount(Popcount):
    """vpshufb as a table of 16 counts. Bytes hold only four bits, so that none needs splitting."""

    kind = "binary look-up"
    cycles = 0.8
    bits_per_byte = 4
    most_words = 255 // 4
    spare_registers = 3

    def _ones(self, code: Code, bits: Value) -> Value:
        table = bits.type([(index % 16).bit_count() for index in range(bits.type.count)])
        return shuffle(code, table, bits)

    def flush(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        ones = splat(I8, counts.type.count, 1)
        pairs = code.call(_intrinsic("pmadd.ub.sw", counts), factor.type, counts, ones)
        return code.ir.add(total, _pmaddwd(code, pairs, factor))


def requantize(code: Code, vectors: Values) -> Value:
    """x86's packs saturate, but work within 128 bits; one shuffle at the end puts the words in order."""
    lanes, count = vectors[0].type.count, len(vectors)
    pack = {8: "llvm.x86.avx2.{}", 16: "llvm.x86.avx512.{}.512"}[lanes].format
    whole = [code.call(f"llvm.lrint.v{lanes}i32.v{lanes}f32", vector(I32, lanes), value) for value in vectors]
    whole *= 4 // count
    halves = [
        code.call(pack("packssdw"), vector(I16, 2 * lanes), *whole[first : first + 2]) for first in (0, 2)
    ]
    words = code.ir.bitcast(code.call(pack("packuswb"), vector(I8, 4 * lanes), *halves), vector(I32, lanes))
    in_order = code.shuffle(words, [4 * part + index for index in range(count) for part in range(lanes // 4)])
    return code.ir.bitcast(in_order, vector(I8, count * lanes))


def shuffle(code: Code, table: Value, indices: Value) -> Value:
    """Each byte indices from its own 128 bits of the table."""
    return code.call(_intrinsic("pshuf.b", indices), indices.type, table, indices)


def _intrinsic(instruction: str, operand: Value) -> str:
    """LLVM's name for one of AVX2's instructions, at the width of its operand."""
    if operand.type.count * operand.type.element.width == 256:
        return f"llvm.x86.avx2.{instruction}"
    wide = {"pmadd.ub.sw": "pmaddubs.w", "pmadd.wd": "pmaddw.d"}.get(instruction, instruction)
    return f"llvm.x86.avx512.{wide}.512"


def _pmaddwd(code: Code, a: Value, b: Value) -> Value:
    return code.call(_intrinsic("pmadd.wd", a), vector(I32, a.type.count // 2), a, b)
