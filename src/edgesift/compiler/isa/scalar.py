"""Primitives for microcontrollers, whose "vector" is one 32-bit register."""

from edgesift.compiler.ir.builder import I8, I32, Code, Value, Values, vector
from edgesift.compiler.isa.base import DotProduct, Popcount


class ByteDot(DotProduct):
    """A load for each byte, since a word may lie at an address that RISC-V cannot load it from."""

    kind = "int8"
    cycles = 8.0
    operand_registers = 4
    spare_registers = 5

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return [code.ir.zext(code.load(vector(I8, 1), code.at(pointer, k)), vector(I32, 1)) for k in range(4)]

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return [code.ir.sext(code.load(vector(I8, 1), code.at(pointer, k)), vector(I32, 1)) for k in range(4)]

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        for x, w in zip(inputs[0], weights[0], strict=True):
            total = code.ir.add(total, code.ir.mul(x, w))
        return total


class SmladDot(DotProduct):
    """Cortex-M's two multiply-adds of 16 bits in one: a word's even bytes, and then its odd ones."""

    kind = "int8 dual"
    cycles = 3.5
    operand_registers = 2
    spare_registers = 4

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return _even_and_odd(code, "uxtb16", code.ir.bitcast(code.word(pointer, 1), I32))

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return _even_and_odd(code, "sxtb16", code.load(I32, pointer))

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        number = code.ir.bitcast(total, I32)
        for x, w in zip(inputs[0], weights[0], strict=True):
            number = code.call("llvm.arm.smlad", I32, x, w, number)
        return code.ir.bitcast(number, total.type)


class WordPopcount(Popcount):
    """LLVM counts a word's bits with a dozen shifts, masks and additions."""

    cycles = 14.0
    spare_registers = 6
    counter = I32
    most_words = (2**15 - 1) // 32

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.load(vector(I32, 1), pointer)

    weights = input


def _even_and_odd(code: Code, instruction: str, word: Value) -> list[Value]:
    rotated = code.overloaded("fshr", word, word, I32(8))
    return [code.call(f"llvm.arm.{instruction}", I32, each) for each in (word, rotated)]
