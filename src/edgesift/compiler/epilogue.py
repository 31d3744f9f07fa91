"""What every kernel does last, in registers: the chain's elementwise ops, then rounding and storing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from edgesift.compiler.code import F32, I8, I32, Code, Index, Value, splat, vector
from edgesift.compiler.formula import ROUNDER, Formula, Step, Term
from edgesift.compiler.fusion import Chain
from edgesift.compiler.layout import Constants, Layout
from edgesift.model import Conv, Elementwise, Model

Place = tuple[int, int, int]
"""Row, column and vector, from a tile's corner."""


@dataclass(frozen=True)
class Epilogue:
    """Every kernel's arguments are its constants, its output and then its inputs."""

    lanes: int
    steps: tuple[Step, ...]
    result: int
    inputs: tuple[Layout, ...]
    output: Layout
    unrounder: int
    """The offset of the integer that takes ROUNDER out of the result's bits and puts the zero point in."""

    def emit(
        self, code: Code, row: Index, column: Index, channel: Index, heads: Mapping[Place, Value]
    ) -> None:
        """Finish a tile whose corner is at (row, column, channel), from the float values of the chain's head."""
        constants, output, *inputs = code.arguments
        lanes = self.lanes

        @cache
        def corner(index: int) -> Value:
            return self.inputs[index].address(code, inputs[index], row, column, channel)

        @cache
        def constant(step: Step, block: int) -> Value:
            if step.opcode == "number":
                return code.broadcast(F32, code.at(constants, step.a), lanes)
            return code.load(vector(F32, lanes), code.at(constants, (channel, 4), step.a + 4 * lanes * block))

        arithmetic = {
            "add": code.ir.fadd,
            "multiply": code.ir.fmul,
            "maximum": code.maximum,
            "minimum": code.minimum,
        }

        @cache
        def value(index: int, place: Place) -> Value:
            step = self.steps[index]
            match step.opcode:
                case "head":
                    return heads[place]
                case "tensor":
                    layout = self.inputs[step.a]
                    address = layout.address(code, corner(step.a), place[0], place[1], place[2] * lanes)
                    return layout.load_floats(code, address, lanes)
                case "number" | "by channel":
                    return constant(step, place[2] if step.opcode == "by channel" else 0)
                case opcode:
                    return arithmetic[opcode](value(step.a, place), value(step.b, place))

        origin = self.output.address(code, output, row, column, channel)
        self._store(code, origin, sorted(heads), lambda place: value(self.result, place))

    def _store(
        self, code: Code, origin: Value, places: Sequence[Place], result: Callable[[Place], Value]
    ) -> None:
        lanes = self.lanes

        def offset(place: Place) -> int:
            layout = self.output
            return (
                place[0] * layout.row_bytes
                + place[1] * layout.pixel_bytes
                + place[2] * lanes * layout.value_bytes
            )

        if self.output.is_float:
            for place in places:
                code.store(result(place), code.at(origin, offset(place)))
            return
        unrounder = code.broadcast(I32, code.at(code.arguments[0], self.unrounder), lanes)
        # Four vectors of 32 bits narrow to one of bytes in far fewer instructions than each would alone.
        while places:
            count = min(4, 1 << (len(places).bit_length() - 1))
            group, places = places[:count], places[count:]
            packed = _narrow(
                code, [code.ir.add(code.ir.bitcast(result(p), unrounder.type), unrounder) for p in group]
            )
            offsets = [offset(place) for place in group]
            piece = next(
                n
                for n in (4, 2, 1)
                if n <= count and all(offsets[i] == offsets[i - i % n] + i % n * lanes for i in range(count))
            )
            for first in range(0, count, piece):
                part = (
                    packed
                    if piece == count
                    else code.pick(packed, range(first * lanes, (first + piece) * lanes))
                )
                code.store(part, code.at(origin, offsets[first]))


def _narrow(code: Code, vectors: list[Value]) -> Value:
    """The int32 vectors end to end, saturated to uint8."""
    while len(vectors) > 1:
        vectors = [
            code.pick(a, range(2 * a.type.count), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    count = vectors[0].type.count
    saturated = code.minimum(code.maximum(vectors[0], splat(I32, count, 0)), splat(I32, count, 255))
    return code.ir.trunc(saturated, vector(I8, count))


def trace(
    model: Model,
    chain: Chain,
    layouts: Sequence[Layout],
    constants: Constants,
    lanes: int,
    head: Callable[[Formula], Term] | None,
) -> Epilogue:
    """`layouts` are the output's and then the inputs'. `head` gives the first op's value unless it is elementwise."""
    formula = Formula(constants, lanes)
    term = head(formula) if head else None
    inputs = iter(range(1 if head else 0, len(layouts)))
    for previous, op in zip((None, *chain.ops), chain.ops, strict=False):
        if head and previous is None:
            continue
        sources = [model.tensors[name] for name in op.inputs]
        values = [
            term.through(source.encoding)
            if term and previous and name == previous.name
            else formula.tensor(next(inputs), source.encoding)
            for name, source in zip(op.inputs, sources, strict=True)
        ]
        # What is not elementwise is max pooling, which the kernel has done on its accumulators.
        term = (
            op.apply(values, sources) if isinstance(op, Elementwise) else values[0] * op.rescaling(sources[0])
        )
    assert term is not None
    encoding = chain.ops[-1].encoding
    if not encoding.is_float:
        term = term.ready_to_saturate(encoding)
    unrounder = constants.add(np.int32(encoding.zero_point) - ROUNDER.view(np.int32))
    return Epilogue(lanes, tuple(formula.steps), term.index, tuple(layouts[1:]), layouts[0], unrounder)


def conv_epilogue(
    model: Model, chain: Chain, op: Conv, layouts: Sequence[Layout], constants: Constants, lanes: int
) -> Epilogue:
    """The epilogue that starts from a convolution's accumulators."""

    def head(formula: Formula) -> Term:
        multipliers = op.multipliers(model.tensors[op.inputs[0]])
        scaled = formula.term(Step("head"), np.inf) * multipliers
        return Term(formula, scaled.index, np.inf if op.is_float else float((op.reach() * multipliers).max()))

    return trace(model, chain, layouts, constants, lanes, head)
