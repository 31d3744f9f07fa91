"""A thin layer over llvmlite's IR builder: byte addresses, vectors and counted loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

Value: TypeAlias = Any
Values: TypeAlias = Sequence[Value]
Index: TypeAlias = Any
"""A Python int where it is known while compiling, otherwise a value as wide as an address."""

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()
POINTER = ir.PointerType()
VOID = ir.VoidType()
vector = ir.VectorType

ROUNDER = np.float32(1.5 * 2**23)
"""Adding this rounds a float to a whole number, and leaves that number in the low bits."""


class Code:
    """One function under construction. `ir` is its builder, for the instructions that need no help."""

    def __init__(self, module: Any, name: str, returns: Any, parameters: Sequence[Any]) -> None:
        self.function = ir.Function(module, ir.FunctionType(returns, parameters), name)
        self.function.attributes.add("nounwind")
        self.arguments: tuple[Value, ...] = self.function.args
        self.ir: Any = ir.IRBuilder(self.function.append_basic_block())
        self.index: Any = I32 if "-p:32:" in module.data_layout else I64

    def at(self, pointer: Value, *terms: tuple[Index, int] | int) -> Value:
        """The pointer moved on by each term: a number of bytes, or an index and its stride in bytes."""
        fixed = 0
        for term in terms:
            index, stride = term if isinstance(term, tuple) else (term, 1)
            if isinstance(index, int):
                fixed += index * stride
            elif stride:
                pointer = self.ir.gep(pointer, [self.linear(index, stride)], source_etype=I8)
        return self.ir.gep(pointer, [self.index(fixed)], source_etype=I8) if fixed else pointer

    def linear(self, index: Index, factor: int, offset: int = 0) -> Index:
        if isinstance(index, int):
            return index * factor + offset
        index = index if factor == 1 else self.ir.mul(index, self.index(factor))
        return self.ir.add(index, self.index(offset)) if offset else index

    def sum(self, a: Index, b: Index) -> Index:
        if isinstance(a, int):
            return self.linear(b, 1, a)
        return self.linear(a, 1, b) if isinstance(b, int) else self.ir.add(a, b)

    def quotient(self, index: Index, divisor: int) -> Index:
        return index // divisor if isinstance(index, int) else self.ir.udiv(index, self.index(divisor))

    def clamp(self, index: Index, low: int | None = None, high: int | None = None) -> Index:
        if low is not None:
            index = max(index, low) if isinstance(index, int) else self.maximum(index, self.index(low))
        if high is not None:
            index = min(index, high) if isinstance(index, int) else self.minimum(index, self.index(high))
        return index

    def load(self, kind: Any, pointer: Value) -> Value:
        """From an address that is a multiple of one lane's size."""
        return self.ir.load(pointer, typ=kind, align=_lane_bytes(kind))

    def store(self, value: Value, pointer: Value) -> None:
        self.ir.store(value, pointer, align=_lane_bytes(value.type))

    def broadcast(self, kind: Any, pointer: Value, lanes: int) -> Value:
        """The number at `pointer`, in every lane."""
        return self.shuffle(self.load(vector(kind, 1), pointer), [0] * lanes)

    def splat(self, number: Value, lanes: int) -> Value:
        return self.shuffle(self.ir.insert_element(vector(number.type, 1)(None), number, I32(0)), [0] * lanes)

    def word(self, pointer: Value, lanes: int) -> Value:
        """Four bytes from any address, in every lane."""
        return self.shuffle(self.ir.load(pointer, typ=vector(I32, 1), align=1), [0] * lanes)

    def shuffle(self, source: Value, lanes: Sequence[int], second: Value = None) -> Value:
        """A vector of the chosen lanes of `source`, or of `source` and `second` end to end."""
        mask = _lane_numbers(tuple(lanes))
        return self.ir.shuffle_vector(source, source if second is None else second, mask)

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The transpose of a square of vectors, by swapping ever larger blocks across its diagonal."""
        rows, size = list(rows), len(rows)
        for block in (1 << power for power in range(size.bit_length() - 1)):
            low = [size + lane - block if lane & block else lane for lane in range(size)]
            for upper in (row for row in range(size) if not row & block):
                a, b = rows[upper], rows[upper + block]
                rows[upper] = self.shuffle(a, low, b)
                rows[upper + block] = self.shuffle(a, [lane + block for lane in low], b)
        return rows

    def entry(self, table: Value, index: Index, fields: int = 1, field: int = 0) -> Value:
        """An index, loaded from a table of int32 with `fields` to a row."""
        return self.ir.sext(self.load(I32, self.at(table, (index, 4 * fields), 4 * field)), self.index)

    def bytes_to_floats(self, value: Value) -> Value:
        lanes = value.type.count
        return self.ir.sitofp(self.ir.zext(value, vector(I32, lanes)), vector(F32, lanes))

    def maximum(self, a: Value, b: Value) -> Value:
        """Of floats or signed integers. Where `a` is NaN, this and `minimum` give `b`."""
        return self._choose(">", "smax", a, b)

    def minimum(self, a: Value, b: Value) -> Value:
        return self._choose("<", "smin", a, b)

    def _choose(self, comparison: str, intrinsic: str, a: Value, b: Value) -> Value:
        if getattr(a.type, "element", a.type) == F32:
            return self.ir.select(self.ir.fcmp_ordered(comparison, a, b), a, b)
        return self.overloaded(intrinsic, a, b)

    def overloaded(self, intrinsic: str, *arguments: Value) -> Value:
        """Call an overloaded intrinsic whose arguments and result have one type."""
        kind = arguments[0].type
        return self.call(f"llvm.{intrinsic}.{type_suffix(kind)}", kind, *arguments)

    def call(self, name: str, returns: Any, *arguments: Value) -> Value:
        module = self.function.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(returns, [argument.type for argument in arguments]), name)
        return self.ir.call(module.globals[name], arguments)

    @contextmanager
    def loop(self, stop: Index, carried: dict[Any, Value] | None = None, start: Index = 0) -> Iterator[Index]:
        """Run the body for each index from `start` up to `stop`, which must be the greater.

        `carried` holds the loop-carried values: the body replaces them, and the last ones remain after it.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start == 1:
            yield start
            return
        carried = {} if carried is None else carried
        start, stop = (self.index(bound) if isinstance(bound, int) else bound for bound in (start, stop))
        before, body = self.ir.block, self.ir.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)
        initial = [start, *carried.values()]
        phis = [self.ir.phi(value.type) for value in initial]
        carried.update(zip(list(carried), phis[1:], strict=True))
        yield phis[0]
        following = self.ir.add(phis[0], self.index(1))
        for phi, first, later in zip(phis, initial, [following, *carried.values()], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, self.ir.block)
        after = self.ir.append_basic_block()
        self.ir.cbranch(self.ir.icmp_signed("!=", following, stop), body, after)
        self.ir.position_at_end(after)

    def chunks(self, length: int, size: int, carried: dict[Any, Value]) -> Iterator[tuple[Index, int]]:
        """Each chunk's start and length: a loop for those of full size, and then what is left."""
        whole, left = divmod(length, size)
        if whole:
            with self.loop(whole, carried) as index:
                yield self.linear(index, size), size
        if left:
            yield whole * size, left


def type_suffix(kind: Any) -> str:
    """As in the names of overloaded intrinsics, such as v4i32."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, vector) else kind.intrinsic_name


def _lane_bytes(kind: Any) -> int:
    lane = getattr(kind, "element", kind)
    return int(getattr(lane, "width", 32)) // 8


@cache
def splat(kind: Any, lanes: int, number: int) -> Value:
    """A constant vector with one whole number in every lane."""
    return vector(kind, lanes)([number] * lanes)


@cache
def _lane_numbers(lanes: tuple[int, ...]) -> Value:
    return vector(I32, len(lanes))(list(lanes))
