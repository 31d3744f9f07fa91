"""Traces elementwise ops into float32 steps, with interval bounds by which needless steps are dropped."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from edgesift.compiler.ir.builder import ROUNDER
from edgesift.compiler.ir.layout import Constants, padded, round_up
from edgesift.model import Array, Encoding

_ROUNDS_UP_TO = 2.0**21
"""The largest magnitude that may be requantized."""

Opcode = (
    Literal["head", "tensor", "scalar", "per channel", "add", "multiply", "divide", "maximum", "minimum"]
    | Literal["ge", "xor", "select"]
)


class Step(NamedTuple):
    opcode: Opcode
    a: int = 0
    """An earlier step; for "tensor", one of the kernel's inputs; for a constant, its offset."""
    b: int = 0


class Expression:
    def __init__(self, constants: Constants, lanes: int) -> None:
        self.steps: list[Step] = []
        self._constants = constants
        self.lanes = lanes

    def term(self, step: Step, *extremes: float) -> "Term":
        """A new step, whose value lies between the least and the greatest of `extremes`."""
        self.steps.append(step)
        if not extremes or np.isnan(extremes).any():
            extremes = -np.inf, np.inf
        return Term(self, len(self.steps) - 1, min(extremes), max(extremes))

    def constant(self, value: Any) -> "Term":
        values = np.asarray(value, np.float32).ravel()
        low, high = float(values.min()), float(values.max())
        if low == high:
            return self.term(Step("scalar", self._constants.add(values[0])), low)
        offset = self._constants.add(padded(values, round_up(len(values), self.lanes)))
        return self.term(Step("per channel", offset), low, high)

    def stored(self, step: Step, encoding: Encoding) -> "Term":
        """A step that gives a tensor's stored values, and their zero points taken off."""
        return self.term(step) if encoding.is_float else self.term(step, 0, 255).without_zero_point(encoding)


@dataclass(frozen=True)
class Term:
    expression: Expression
    index: int
    low: float
    high: float
    unclipped: "tuple[Term, Any, Any] | None" = None
    """If the last thing done was a clip: the value before it, and its bounds."""

    def __add__(self, other: Any) -> "Term":
        if not isinstance(other, Term) and np.all(other == 0):
            return self
        other = self._as_term(other)
        return self._with("add", other, self.low + other.low, self.high + other.high)

    def __mul__(self, other: Any) -> "Term":
        if not isinstance(other, Term) and np.all(other == 1):
            return self
        other = self._as_term(other)
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return self._with("multiply", other, *((0, max(corners)) if other is self else corners))

    def __truediv__(self, other: Any) -> "Term":
        other = self._as_term(other)
        bound = max(-self.low, self.high) / other.low if other.low > 0 else np.inf
        return self._with("divide", other, -bound, bound)

    def __ge__(self, other: Any) -> "Term":
        """1 or 0."""
        return self._with("ge", self._as_term(other))._with("select", self.expression.constant(1), 0, 1)

    def bits(self, thresholds: Array) -> list["Term"]:
        """From the highest, masks of the bits of the number of rising thresholds that the value reaches."""
        # Nothing reaches NaN, so the lanes past the channels give zeros.
        spare = -thresholds.shape[1] % self.expression.lanes
        rows = np.pad(thresholds.astype(np.float32), ((0, 0), (0, spare)), constant_values=np.nan)
        reached = [self._with("ge", self.expression.constant(row)) for row in rows]
        masks: list[Term] = []
        for level in reversed(range(len(rows).bit_length())):
            # A bit flips at each of its own thresholds, and wherever the bit above it flips.
            flips = masks[-1:] + reached[2**level - 1 :: 2 ** (level + 1)]
            masks.append(reduce(lambda a, b: a._with("xor", b), flips))
        return masks

    def clip(self, low: Any, high: Any) -> "Term":
        result = self
        if np.any(low > -np.inf):
            bound = self._as_term(low)
            result = result._with("maximum", bound, max(result.low, bound.low), max(result.high, bound.high))
        if np.any(high < np.inf):
            bound = self._as_term(high)
            result = result._with("minimum", bound, min(result.low, bound.low), min(result.high, bound.high))
        return replace(result, unclipped=(self, low, high))

    def without_zero_point(self, encoding: Encoding) -> "Term":
        return self + -encoding.zero_points.astype(np.float32)

    def fake_quantized(self, encoding: Encoding) -> "Term":
        """The value as the next op would read it, had it been stored."""
        if encoding.is_float:
            return self
        return ((self + encoding.zero_points).clip(0, 255) + ROUNDER + -ROUNDER).without_zero_point(encoding)

    def before_requantize(self, encoding: Encoding) -> "Term":
        """The value with its zero point, for a store that saturates and so does most clipping for free."""
        result, zero_points = self, encoding.zero_points.astype(np.float32)
        if self.unclipped:
            before, low, high = self.unclipped
            result = before.clip(
                low if np.any(np.rint(low + zero_points) > 0) else -np.inf,
                high if np.any(np.rint(high + zero_points) < 255) else np.inf,
            )
        result += zero_points
        return result.clip(
            0 if result.low < -_ROUNDS_UP_TO else -np.inf, 255 if result.high > _ROUNDS_UP_TO else np.inf
        )

    def _with(self, opcode: Opcode, other: "Term", *extremes: float) -> "Term":
        return self.expression.term(Step(opcode, self.index, other.index), *extremes)

    def _as_term(self, other: Any) -> "Term":
        return other if isinstance(other, Term) else self.expression.constant(other)
