"""The primitives that an instruction set supplies: dot products, popcounts, requantization and shuffles.

In a dot product, a 32-bit word of input is broadcast to every lane, and each lane is one output channel.
A word is one float or four bytes, and so is each lane of weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from edgesift.compiler.ir.builder import I8, I32, Code, Value, Values, vector
from edgesift.model import Array
from edgesift.model.saturation import RUN_LIMIT, run_peaks

Requantize: TypeAlias = Callable[[Code, Values], Value]
"""From one, two or four vectors of floats to their bytes end to end: rounded half to even, and saturated."""
ByteShuffle: TypeAlias = Callable[[Code, Value, Value], Value]
"""Looks up each byte of indices, from 0 to 15, in a table of bytes."""


@dataclass(frozen=True)
class DotProduct(ABC):
    run: int = 1
    """Words that one `accumulate` takes at most."""

    kind: ClassVar[str]
    """Part of its kernels' `kind`, and so of the keys of saved device profiles."""
    accumulator: ClassVar[Any] = I32
    cycles: ClassVar[float] = 0.5
    """Reciprocal throughput, for each word."""
    latency: ClassVar[int] = 1
    """Cycles before an accumulator can take its next product."""
    spare_registers: ClassVar[int] = 1
    operand_registers: ClassVar[int] = 1
    input_offset: ClassVar[int] = 0
    """What it takes off each input byte, which the bias must make up for."""

    def holds_inputs(self, pixels: int, vectors: int) -> bool:
        """Whether a tile's inputs stay in registers while its weights stream past, or the other way round."""
        return pixels < vectors

    def registers(self, pixels: int, vectors: int) -> int:
        held = self.run * self.operand_registers * min(pixels, vectors)
        return pixels * vectors + held + self.spare_registers

    def accepts(self, span_weights: Array) -> bool:
        """Whether the product is exact for these weights."""
        return True

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.ir.bitcast(code.word(pointer, lanes), vector(I8, 4 * lanes))

    def inputs(self, code: Code, pointer: Value, lanes: int, words: int) -> list[Value]:
        return [self.input(code, code.at(pointer, 4 * word), lanes) for word in range(words)]

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.load(vector(I8, 4 * lanes), pointer)

    @abstractmethod
    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value: ...


class PairedInt8Dot(DotProduct):
    """Adds a run's int8 products in 16 bits, so it takes only weights that cannot saturate those."""

    kind = "int8 paired"

    def accepts(self, span_weights: Array) -> bool:
        return bool(run_peaks(span_weights, self.run).max() <= RUN_LIMIT)


class Popcount(DotProduct):
    """XOR and popcount. `accumulate` adds to narrow counters, which `flush` empties before they overflow."""

    kind = "binary count"
    counter: ClassVar[Any] = I8
    bits_per_byte: ClassVar[int] = 8
    most_words: ClassVar[int] = 255 // 8
    """Between flushes."""

    def zeros(self, lanes: int) -> Value:
        return vector(self.counter, 32 * lanes // self.counter.width)(None)

    def accumulate(self, code: Code, total: Value, inputs: Values, weights: Values) -> Value:
        return code.ir.add(total, self._ones(code, code.ir.xor(inputs[0], weights[0])))

    def _ones(self, code: Code, bits: Value) -> Value:
        return code.overloaded("ctpop", bits)

    def flush(self, code: Code, total: Value, counts: Value, factor: Value) -> Value:
        """total + counts × factor, where `factor` is an i16 in every lane. Subclasses widen `counts`."""
        factors = code.ir.sext(code.shuffle(factor, range(total.type.count)), total.type)
        return code.ir.add(total, code.ir.mul(counts, factors))
