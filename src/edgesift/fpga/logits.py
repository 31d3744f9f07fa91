"""The last layer's float32 gains and offsets, as steps on whole numbers that give the very same logits.

Two logits can differ by less than float32's rounding, so only the same rounding picks the same winner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from edgesift.fpga.layers import Matrix
from edgesift.model import Array

SIGNIFICANT_BITS = 24
MOST_BITS = 160
_LEAST_EXPONENT, _MOST_EXPONENT = -126, 127


@dataclass(frozen=True)
class Step:
    """x × constant, or (x << shift) + constant, rounded as float32 would be. Each class has its constant."""

    multiplies: bool
    constants: tuple[int, ...]
    shift: int
    bits: int
    """Of the signed result."""
    exponent: int
    """The result counts in units of 2 to this power."""

    @property
    def constant_bits(self) -> int:
        return max(map(abs, self.constants)).bit_length() + 1

    @property
    def rounds(self) -> bool:
        return self.bits > SIGNIFICANT_BITS + 1


@dataclass(frozen=True)
class Logits:
    steps: tuple[Step, ...]

    @property
    def classes(self) -> int:
        return len(self.steps[0].constants)

    @property
    def fits(self) -> bool:
        """Whether the numbers are of a sensible width, and all normal in float32."""
        return all(
            step.bits <= MOST_BITS and _LEAST_EXPONENT <= step.exponent <= _MOST_EXPONENT - step.bits
            for step in self.steps
        )


def exact_logits(matrix: Matrix, bias: Array, affines: Sequence[tuple[Array, Array]]) -> Logits:
    """The steps from a neuron's total, through the model's sum and each gain and offset in turn."""
    starts = tuple((matrix.least_sums + bias).tolist())
    span = matrix.sum_per_total * matrix.most
    largest = max(-min(starts), max(starts) + span)
    steps = [Step(False, starts, matrix.sum_per_total - 1, _signed_bits(largest), 0)]
    for gains, offsets in affines:
        if (gains != 1).any():
            constants, exponent = _whole(gains, 0)
            largest = _rounded_up(largest) * max(map(abs, constants))
            steps.append(Step(True, constants, 0, _signed_bits(largest), steps[-1].exponent + exponent))
        if offsets.any():
            constants, exponent = _whole(offsets, steps[-1].exponent)
            shift = steps[-1].exponent - exponent
            largest = (_rounded_up(largest) << shift) + max(map(abs, constants))
            steps.append(Step(False, constants, shift, _signed_bits(largest), exponent))
    return Logits(tuple(steps))


def _whole(values: Array, most_exponent: int) -> tuple[tuple[int, ...], int]:
    """Floats as whole multiples of one power of two, and its exponent."""
    fractions = [Fraction(value) for value in values.tolist()]
    exponent = min(most_exponent, *(1 - fraction.denominator.bit_length() for fraction in fractions))
    return tuple(int(fraction * 2**-exponent) for fraction in fractions), exponent


def _rounded_up(largest: int) -> int:
    return largest + (largest >> SIGNIFICANT_BITS - 1)


def _signed_bits(largest: int) -> int:
    return max(1, _rounded_up(largest)).bit_length() + 1
