"""Inner products: how a 32-bit word of input, broadcast to every lane, meets a vector of weights.

Each lane is one output channel. A word is one float or four bytes, and so is each lane of weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

from edgesift.compiler.ir.builder import F32, I8, I16, I32, Code, Value, splat, vector
from edgesift.model import Array
from edgesift.model.saturation import RUN_LIMIT, run_peaks


@dataclass(frozen=True)
class Product(ABC):
    run: int = 1
    """Words that one `accumulate` takes at most."""

    name: ClassVar[str]
    accumulator: ClassVar[Any] = I32
    cycles: ClassVar[float] = 0.5
    """For each word, at full flow."""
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
    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value: ...


class Floats(Product):
    name = "float"
    accumulator = F32
    latency = 4

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.broadcast(F32, pointer, lanes)

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return code.load(vector(F32, lanes), pointer)

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        for x, w in zip(inputs, weights, strict=True):
            total = code.overloaded("fmuladd", x, w, total)
        return total


class ByteDot(Product):
    """VNNI: four products straight into 32 bits."""

    name = "int8 dot"
    latency = 5

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        return code.call(
            f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, inputs[0], weights[0]
        )


class PairedBytes(Product):
    """AVX2's byte multiply-add. It saturates at 16 bits, so it takes only weights that cannot get there."""

    name = "int8 paired"
    cycles = 0.78
    spare_registers = 3

    def accepts(self, span_weights: Array) -> bool:
        return bool(run_peaks(span_weights, self.run).max() <= RUN_LIMIT)

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        pairs = (
            code.call("llvm.x86.avx2.pmadd.ub.sw", vector(I16, 16), x, w)
            for x, w in zip(inputs, weights, strict=True)
        )
        widened = code.call(
            "llvm.x86.avx2.pmadd.wd", total.type, reduce(code.ir.add, pairs), splat(I16, 16, 1)
        )
        return code.ir.add(total, widened)


class Halves(Product):
    """Two 16-bit numbers a word, in portable IR."""

    name = "int16"
    cycles = 0.62
    spare_registers = 2

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        return _widened(code, code.ir.bitcast(code.word(pointer, lanes), vector(I16, 2 * lanes)))

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        return _widened(code, code.load(vector(I16, 2 * lanes), pointer))

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        for x, w in zip(inputs, weights, strict=True):
            products = code.ir.mul(x, w)
            neighbours = (code.pick(products, range(first, products.type.count, 2)) for first in (0, 1))
            total = code.ir.add(total, code.ir.add(*neighbours))
        return total


class WidenedBytes(Halves):
    """A word's even bytes and then its odd ones, as 16-bit numbers. Exact for any weights."""

    name = "int8 widened"
    cycles = 1.3
    spare_registers = 4
    operand_registers = 2

    def input(self, code: Code, pointer: Value, lanes: int) -> Value:
        halves = code.ir.bitcast(code.word(pointer, lanes), vector(I16, 2 * lanes))
        even, odd = (
            code.ir.and_(halves, splat(I16, 2 * lanes, 255)),
            code.ir.lshr(halves, splat(I16, 2 * lanes, 8)),
        )
        return [_widened(code, even), _widened(code, odd)]

    def weights(self, code: Code, pointer: Value, lanes: int) -> Value:
        halves, eight = code.load(vector(I16, 2 * lanes), pointer), splat(I16, 2 * lanes, 8)
        even, odd = code.ir.ashr(code.ir.shl(halves, eight), eight), code.ir.ashr(halves, eight)
        return [_widened(code, even), _widened(code, odd)]

    def accumulate(
        self, code: Code, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
    ) -> Value:
        return super().accumulate(code, total, inputs[0], weights[0])


def _widened(code: Code, halves: Value) -> Value:
    return code.ir.sext(halves, vector(I32, halves.type.count))


def x86_shuffle(code: Code, table: Value, picks: Value) -> Value:
    """Each byte picks from its own 128 bits of the table."""
    return code.call(x86_name("pshuf.b", picks), picks.type, table, picks)


def x86_name(instruction: str, operand: Value) -> str:
    """LLVM's name for one of AVX2's instructions, at the width of its operand."""
    if operand.type.count * operand.type.element.width == 256:
        return f"llvm.x86.avx2.{instruction}"
    wide = {"pmadd.ub.sw": "pmaddubs.w", "pmadd.wd": "pmaddw.d"}.get(instruction, instruction)
    return f"llvm.x86.avx512.{wide}.512"
