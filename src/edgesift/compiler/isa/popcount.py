"""Inner products of signs: counting the bits in which a word of input and a word of weights differ."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from edgesift.compiler.ir.builder import I8, I32, Code, Value, splat, vector
from edgesift.compiler.isa.x86 import Product, x86_name, x86_shuffle


class Count(Product):
    """`accumulate` adds to narrow counts, which `settle` moves into the sums before they can overflow."""

    bits_per_byte: ClassVar[int] = 8
    most_words: ClassVar[int] = 255 // 8

    def none(self, lanes: int) -> Value:
        return vector(I8, 4 * lanes)(None)

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        return code.ir.add(total, self._ones(code, code.ir.xor(inputs[0], weights[0])))

    @abstractmethod
    def _ones(self, code: Code, bits: Value) -> Value: ...

    @abstractmethod
    def settle(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        """total + counts × factor, where `factor` is an i16 in every place."""


class Popcount(Count):
    """AVX-512's own instruction."""

    name = "binary popcount"
    cycles = 0.75
    most_words = (2**15 - 1) // 32

    def none(self, lanes: int) -> Value:
        return vector(I32, lanes)(None)

    def _ones(self, code: Code, bits: Value) -> Value:
        return code.overloaded("ctpop", code.ir.bitcast(bits, vector(I32, bits.type.count // 4)))

    def settle(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        # The upper half of each count is zero.
        return code.ir.add(total, _halves_product(code, code.ir.bitcast(counts, factor.type), factor))


class NibbleLookup(Count):
    """A byte shuffle as a table of 16 counts. Bytes hold only four bits, so that none needs splitting."""

    name = "binary look-up"
    cycles = 0.8
    bits_per_byte = 4
    most_words = 255 // 4
    spare_registers = 3

    def _ones(self, code: Code, bits: Value) -> Value:
        table = bits.type([(index % 16).bit_count() for index in range(bits.type.count)])
        return x86_shuffle(code, table, bits)

    def settle(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        ones = splat(I8, counts.type.count, 1)
        pairs = code.call(x86_name("pmadd.ub.sw", counts), factor.type, counts, ones)
        return code.ir.add(total, _halves_product(code, pairs, factor))


class PortableCount(Count):
    name = "binary count"
    cycles = 2.5
    spare_registers = 5

    def _ones(self, code: Code, bits: Value) -> Value:
        return code.overloaded("ctpop", bits)

    def settle(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        for kind in (factor.type, total.type):
            wide, half = code.ir.bitcast(counts, kind), kind.element.width // 2
            low = code.ir.and_(wide, splat(kind.element, kind.count, 2**half - 1))
            counts = code.ir.add(low, code.ir.lshr(wide, splat(kind.element, kind.count, half)))
        factors = code.ir.sext(code.pick(factor, range(total.type.count)), total.type)
        return code.ir.add(total, code.ir.mul(counts, factors))


def _halves_product(code: Code, a: Value, b: Value) -> Value:
    return code.call(x86_name("pmadd.wd", a), vector(I32, a.type.count // 2), a, b)
