"""Traces the elementwise ops of a chain into a list of float32 steps, dropping steps that change nothing."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from edgesift.compiler.layout import Constants, padded, round_up
from edgesift.model import Encoding

ROUNDER = np.float32(1.5 * 2**23)
"""Adding this rounds a float to a whole number, half to even, and leaves that number in the low bits."""
_ROUNDER_REACH = 2.0**21

Opcode = Literal["head", "tensor", "number", "by channel", "add", "multiply", "maximum", "minimum"]


class Step(NamedTuple):
    opcode: Opcode
    a: int = 0
    """An earlier step; for "tensor", one of the kernel's inputs; for a constant, its offset."""
    b: int = 0


class Formula:
    def __init__(self, constants: Constants, lanes: int) -> None:
        self.steps: list[Step] = []
        self._constants = constants
        self._lanes = lanes

    def term(self, step: Step, reach: float) -> "Term":
        self.steps.append(step)
        return Term(self, len(self.steps) - 1, reach)

    def constant(self, value: Any) -> "Term":
        value = np.asarray(value, np.float32)
        if value.ndim:
            step = Step("by channel", self._constants.add(padded(value, round_up(len(value), self._lanes))))
        else:
            step = Step("number", self._constants.add(value))
        return self.term(step, float(np.abs(value).max()))

    def tensor(self, index: int, encoding: Encoding) -> "Term":
        """The kernel's input of that index, with its zero point removed."""
        return self.term(Step("tensor", index), np.inf if encoding.is_float else 255).centred(encoding)


@dataclass(frozen=True)
class Term:
    formula: Formula
    index: int
    reach: float
    """A bound on the size of the value."""
    unclipped: "tuple[Term, float, float] | None" = None
    """If the last thing done was a clip: the value before it, and its bounds."""

    def __add__(self, other: Any) -> "Term":
        other = self._as_term(other)
        return self.formula.term(Step("add", self.index, other.index), self.reach + other.reach)

    def __mul__(self, other: Any) -> "Term":
        if not isinstance(other, Term) and np.all(other == 1):
            return self
        other = self._as_term(other)
        return self.formula.term(Step("multiply", self.index, other.index), self.reach * other.reach)

    def clip(self, low: Any, high: Any) -> "Term":
        result = self
        if low > -np.inf:
            result = self.formula.term(Step("maximum", result.index, self._as_term(low).index), 0)
        if high < np.inf:
            result = self.formula.term(Step("minimum", result.index, self._as_term(high).index), 0)
        reach = float(np.abs(np.clip([-self.reach, self.reach], low, high)).max())
        return Term(self.formula, result.index, reach, (self, float(low), float(high)))

    def centred(self, encoding: Encoding) -> "Term":
        return self + -encoding.zero_point if encoding.zero_point else self

    def through(self, encoding: Encoding) -> "Term":
        """The value as the next op would read it, had it been stored."""
        if encoding.is_float:
            return self
        rounded = self.clip(-encoding.zero_point, 255 - encoding.zero_point) + ROUNDER + -ROUNDER
        return Term(self.formula, rounded.index, 255)

    def ready_to_saturate(self, encoding: Encoding) -> "Term":
        """The value plus ROUNDER, for a store that saturates to uint8 and so does most clipping for free."""
        lowest, highest = -encoding.zero_point, 255 - encoding.zero_point
        result = self
        if self.unclipped:
            before, low, high = self.unclipped
            result = before.clip(
                low if np.rint(low) > lowest else -np.inf, high if np.rint(high) < highest else np.inf
            )
        if not result.reach < _ROUNDER_REACH:
            result = result.clip(lowest, highest)
        return result + ROUNDER

    def _as_term(self, other: Any) -> "Term":
        return other if isinstance(other, Term) else self.formula.constant(other)
