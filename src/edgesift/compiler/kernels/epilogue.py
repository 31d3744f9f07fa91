"""The fused epilogue: a group's pooling and elementwise ops in registers, then requantizing and storing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product

import numpy as np

from edgesift.compiler.ir.bit_layout import BitLayout
from edgesift.compiler.ir.builder import F32, Code, Index, Value, vector
from edgesift.compiler.ir.expression import Expression, Step, Term
from edgesift.compiler.ir.fused_group import FusedGroup
from edgesift.compiler.ir.layout import Constants, Layout
from edgesift.compiler.isa.base import Requantize
from edgesift.compiler.targets import Target
from edgesift.model import AveragePool, Binarize, Conv, LayerNorm, MaxPool, Model, Op, Tensor, Upsample

Place = tuple[int, int, int]
"""Row, column and vector, from a tile's corner."""
Sums = dict[Place, Value]
"""A tile's accumulators."""

_ARITHMETIC: dict[str, Callable[[Code, Value, Value], Value]] = {
    "add": lambda code, a, b: code.ir.fadd(a, b),
    "multiply": lambda code, a, b: code.ir.fmul(a, b),
    "divide": lambda code, a, b: code.ir.fdiv(a, b),
    "maximum": Code.maximum,
    "minimum": Code.minimum,
    "ge": lambda code, a, b: code.ir.fcmp_ordered(">=", a, b),
    "xor": lambda code, a, b: code.ir.xor(a, b),
    "select": lambda code, mask, a: code.ir.select(mask, a, a.type(None)),
}


@dataclass(frozen=True)
class Epilogue:
    """Every kernel's arguments are its constants, its output and then its inputs."""

    lanes: int
    requantize: Requantize
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    """The step to store; for bits, one for each plane."""
    output: Layout
    inputs: tuple[Layout, ...]
    pooling: tuple[int, int]

    def emit_sums(self, code: Code, row: Index, column: Index, channel: Index, sums: Sums) -> None:
        """As `emit`, from a convolution's accumulators, of which each pooling window keeps its largest."""
        windows: dict[Place, list[Value]] = {}
        for (y, x, block), total in sums.items():
            windows.setdefault((y // self.pooling[0], x // self.pooling[1], block), []).append(total)
        heads = {place: reduce(code.maximum, values) for place, values in windows.items()}
        for place, total in heads.items():
            if total.type.element != F32:
                heads[place] = code.ir.sitofp(total, vector(F32, self.lanes))
        self.emit(code, row, column, channel, heads)

    def emit(
        self, code: Code, row: Index, column: Index, channel: Index, heads: Mapping[Place, Value]
    ) -> None:
        """Finish a tile whose corner is at (row, column, channel), from the float sums or pooled values."""
        constants, output, *inputs = code.arguments
        lanes = self.lanes

        @cache
        def corner(index: int) -> Value:
            layout = self.inputs[index]
            y, x = (0, 0) if layout.shape[:2] == (1, 1) else (row, column)
            return layout.address(code, inputs[index], y, x, channel)

        @cache
        def varies(index: int) -> bool:
            """Whether a step's value differs from pixel to pixel."""
            step = self.steps[index]
            if step.opcode in _ARITHMETIC:
                return varies(step.a) or varies(step.b)
            return step.opcode == "head" or (
                step.opcode == "tensor" and self.inputs[step.a].shape[:2] != (1, 1)
            )

        def value(index: int, place: Place) -> Value:
            block = 0 if self.steps[index].opcode == "scalar" else place[2]
            return compute(index, place if varies(index) else (0, 0, block))

        @cache
        def compute(index: int, place: Place) -> Value:
            step = self.steps[index]
            match step.opcode:
                case "head":
                    return heads[place]
                case "tensor":
                    layout = self.inputs[step.a]
                    return layout.load_floats(
                        code, code.at(corner(step.a), layout.offset(*place[:2], place[2] * lanes)), lanes
                    )
                case "scalar":
                    return code.broadcast(F32, code.at(constants, step.a), lanes)
                case "per channel":
                    return code.load(
                        vector(F32, lanes), code.at(constants, (channel, 4), step.a + 4 * lanes * place[2])
                    )
                case opcode:
                    return _ARITHMETIC[opcode](code, value(step.a, place), value(step.b, place))

        def results(group: Sequence[Place]) -> list[Value]:
            # Step by step across the group, so that the CPU sees independent work side by side.
            for index in self._live_steps:
                for place in group:
                    value(index, place)
            return [value(self.results[0], place) for place in group]

        if not isinstance(self.output, BitLayout):
            self._store(code, self.output.address(code, output, row, column, channel), sorted(heads), results)
            return
        origin = self.output.address(code, output, row, column)
        channels = cache(lambda block: code.sum(channel, block * lanes))
        for place, (plane, result) in product(sorted(heads), enumerate(self.results)):
            pixel = code.at(origin, plane * self.output.plane_bytes + self.output.offset(*place[:2]))
            self.output.store(code, value(result, place), pixel, channels(place[2]))

    @property
    def _live_steps(self) -> list[int]:
        live = set(self.results)
        for index in reversed(range(max(live) + 1)):
            if index in live and self.steps[index].opcode in _ARITHMETIC:
                live.update(self.steps[index][1:])
        return sorted(live)

    def _store(
        self,
        code: Code,
        origin: Value,
        places: Sequence[Place],
        results: Callable[[Sequence[Place]], list[Value]],
    ) -> None:
        lanes = self.lanes
        while places:
            # Four vectors narrow to one of bytes in far fewer instructions than each would alone.
            count = 1 if self.output.is_float else min(4, 1 << (len(places).bit_length() - 1))
            group, places = places[:count], places[count:]
            packed = results(group)[0] if self.output.is_float else self.requantize(code, results(group))
            offsets = [self.output.offset(row, column, block * lanes) for row, column, block in group]
            piece = count
            while any(
                offset != offsets[index - index % piece] + index % piece * lanes
                for index, offset in enumerate(offsets)
            ):
                piece //= 2
            for first in range(0, count, piece):
                chosen = range(first * lanes, (first + piece) * lanes)
                part = packed if piece == count else code.shuffle(packed, chosen)
                code.store(part, code.at(origin, offsets[first]))


def trace_epilogue(
    model: Model, group: FusedGroup, layouts: Sequence[Layout], constants: Constants, target: Target
) -> Epilogue:
    """`layouts` are the output's and then the inputs'."""
    expression = Expression(constants, target.lanes)
    inputs, last = iter(range(len(layouts))), group.ops[-1]
    inner: dict[str, Term] = {}
    for op in group.ops:
        sources = [model.tensors[name] for name in op.inputs]
        values = []
        for name, source in zip(op.inputs, sources, strict=True):
            if name not in inner:
                values.append(_read(expression, op, next(inputs), source))
            elif isinstance(op, MaxPool) and op.encoding.same_as(source.encoding):
                # The kernel pooled its accumulators, and rounding twice alike is rounding once.
                values.append(inner[name])
            else:
                values.append(inner[name].fake_quantized(source.encoding))
        if op is last and isinstance(op, Binarize) and isinstance(layouts[0], BitLayout):
            results = values[0].bits(op.thresholds)
        else:
            value = inner[op.name] = op.apply(values, sources)
            results = [
                value if op is not last or op.encoding.is_float else value.before_requantize(op.encoding)
            ]
    steps, stored = tuple(expression.steps), tuple(result.index for result in results)
    output, *others = layouts
    return Epilogue(target.lanes, target.requantize, steps, stored, output, tuple(others), group.pooling)


def _read(expression: Expression, op: Op, index: int, source: Tensor) -> Term:
    """What an op's `apply` gets for one of the kernel's inputs."""
    match op:
        case Conv():
            bound = np.inf if op.is_float else float(op.accumulator_bound().max())
            return expression.term(Step("head"), -bound, bound)
        case AveragePool():
            bound = np.inf if source.encoding.is_float else 255
            return expression.term(Step("head"), -bound, bound)
        case LayerNorm():
            bound = np.inf if source.encoding.is_float else 2 * source.shape[2] ** 0.5
            return expression.term(Step("head"), -bound, bound)
        case MaxPool() | Upsample():
            return expression.stored(Step("head"), source.encoding)
        case _:
            return expression.stored(Step("tensor", index), source.encoding)
