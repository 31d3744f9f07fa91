"""How each lane of a sparse kernel gathers the inputs of its own weights: by loads, or by a byte shuffle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I32, Code, Value, splat, vector
from edgesift.compiler.isa.base import ByteShuffle, DotProduct
from edgesift.model import Array
from edgesift.model.saturation import RUN_LIMIT, WORD_BYTES

_SEGMENT = 16
NO_OFFSET = 2**31 - 1 - _SEGMENT
"""The offset that fills a lane's list after its last weight."""

Steps: TypeAlias = tuple[Array, tuple[Array, ...]]
"""How many steps each block of outputs takes, one at least; and tables with a row for each step."""


@dataclass(frozen=True)
class ScalarGather:
    """A weight a lane, and a load for each."""

    lanes: int
    is_float: bool

    input_offset = 0

    @property
    def kind(self) -> str:
        return "float" if self.is_float else "int8"

    @property
    def cycles(self) -> float:
        return self.lanes + 1

    def steps(self, offsets: Array, weights: Array) -> Steps:
        """From each lane's offsets, rising, and weights: (blocks, lanes, longest list + 4)."""
        counts = np.maximum((offsets != NO_OFFSET).sum(axis=2).max(axis=1), 1)
        taken = np.arange(offsets.shape[2]) < counts[:, None]
        places = np.where(offsets == NO_OFFSET, 0, offsets).astype(np.int32)
        factors = weights.astype(np.float32 if self.is_float else np.int32)
        return counts, tuple(table.transpose(0, 2, 1)[taken] for table in (places, factors))

    def add(self, code: Code, total: Value, pixel: Value, rows: Sequence[Value]) -> Value:
        inputs = vector(F32 if self.is_float else I8, self.lanes)(None)
        for lane in range(self.lanes):
            value = code.load(inputs.type.element, code.at(pixel, (code.entry(rows[0], lane), 1)))
            inputs = code.ir.insert_element(inputs, value, I32(lane))
        weights = code.load(total.type, rows[1])
        if self.is_float:
            return code.overloaded("fmuladd", inputs, weights, total)
        return code.ir.add(total, code.ir.mul(code.ir.zext(inputs, total.type), weights))


@dataclass(frozen=True)
class ShuffleGather:
    """Up to four weights a lane, whose inputs one byte shuffle picks from 16 neighbours."""

    lanes: int
    product: DotProduct
    shuffle: ByteShuffle
    cycles: float

    kind = "int8 shuffled"

    @property
    def input_offset(self) -> int:
        return self.product.input_offset

    def steps(self, offsets: Array, weights: Array) -> Steps:
        """Each step begins at the first input that any lane still needs."""
        done = np.zeros((*offsets.shape[:2], 1), np.int64)
        steps: list[tuple[Array, ...]] = []
        while True:
            places, factors = (
                np.take_along_axis(each, done + np.arange(WORD_BYTES), 2) for each in (offsets, weights)
            )
            start = places.min(axis=(1, 2), keepdims=True)
            unfinished = start != NO_OFFSET
            if steps and not unfinished.any():
                break
            factors = factors * (places < start + _SEGMENT)
            # Two weights of one sign could saturate a 16-bit sum, so the last may have to wait a step.
            for slot in (3, 2):
                words = _paired(factors, factors)
                factors[..., slot] *= np.abs(words[..., ::2] + words[..., 1::2]).max(axis=2) <= RUN_LIMIT
            done += np.count_nonzero(factors, axis=2, keepdims=True)
            indices = _paired((places - start) * (factors != 0), factors).astype(np.uint8)
            wanted = unfinished.ravel() | (not steps)
            segments = (start * unfinished).ravel().astype(np.int32)
            steps.append((wanted, segments, indices, _paired(factors, factors).astype(np.int8)))
        taken, *tables = (np.stack(column, axis=1) for column in zip(*steps, strict=True))
        return taken.sum(axis=1), tuple(table[taken] for table in tables)

    def add(self, code: Code, total: Value, pixel: Value, rows: Sequence[Value]) -> Value:
        segment = code.load(vector(I8, _SEGMENT), code.at(pixel, (code.entry(rows[0], 0), 1)))
        table = code.shuffle(segment, [index % _SEGMENT for index in range(WORD_BYTES * self.lanes)])
        indices, weights = (code.load(table.type, row) for row in rows[1:])
        inputs = self.shuffle(code, table, indices)
        if self.input_offset:
            inputs = code.ir.sub(inputs, splat(I8, inputs.type.count, self.input_offset))
        # Into zeros, so that a slow product does not hold up the next step.
        return code.ir.add(total, self.product.accumulate(code, total.type(None), [inputs], [weights]))


def _paired(values: Array, factors: Array) -> Array:
    """A word's four values in the order that pairs the least factor with the greatest."""
    return np.take_along_axis(values, np.argsort(factors, axis=-1)[..., [0, 3, 1, 2]], axis=-1)
