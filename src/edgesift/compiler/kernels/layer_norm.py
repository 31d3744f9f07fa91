"""The kernel for layer normalisation: a pixel's mean, then its variance, then the epilogue."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from edgesift.compiler.ir.builder import F32, I32, Code, Index, Value, splat, vector
from edgesift.compiler.ir.layout import Constants, padded, round_up
from edgesift.compiler.kernels.base import LayerKernel
from edgesift.compiler.kernels.epilogue import Epilogue
from edgesift.model import Encoding, LayerNorm
from edgesift.model.ops.layer_norm import NEWTON_STEPS, PARTIAL_SUMS, ROOT_ESTIMATE

_VECTORS_AT_ONCE = 4


@dataclass(frozen=True)
class LayerNormKernel(LayerKernel):
    """Its workspace holds a row of pixels as real values, and then each one's mean and inverse deviation.

    Each step is a loop along the row, so that the CPU overlaps the pixels' long chains of dependent sums.
    """

    epilogue: Epilogue
    epsilon: float
    zero_points: int
    scales: int
    """Offsets among the constants."""

    kind = "layer norm"

    @classmethod
    def of(cls, op: LayerNorm, source: Encoding, epilogue: Epilogue, constants: Constants) -> Self:
        channels = epilogue.output.shape[2]
        zero_points, scales = (
            constants.add(padded(np.full(channels, each, np.float32), round_up(channels, epilogue.lanes)))
            for each in (source.zero_points, source.scales)
        )
        return cls(epilogue, float(np.float32(op.epsilon)), zero_points, scales)

    @property
    def _pixel_bytes(self) -> int:
        return 4 * round_up(self.epilogue.output.shape[2], self.epilogue.lanes)

    @property
    def workspace_bytes(self) -> int:
        columns = self.epilogue.output.shape[1]
        return columns * self._pixel_bytes + 8 * round_up(columns, self.epilogue.lanes)

    def emit(self, code: Code) -> None:
        (rows, columns, channels), lanes = self.epilogue.output.shape, self.epilogue.lanes
        floats, reals = vector(F32, lanes), code.arguments[-1]
        means = code.at(reals, columns * self._pixel_bytes)
        spreads = code.at(means, 4 * round_up(columns, lanes))

        def real(row: Index, column: Index, channel: Index) -> Value:
            source = self.epilogue.inputs[0]
            value = source.load_floats(
                code, source.address(code, code.arguments[2], row, column, channel), lanes
            )
            zero_points, scales = (
                code.load(floats, code.at(code.arguments[0], offset, (channel, 4)))
                for offset in (self.zero_points, self.scales)
            )
            value = code.ir.fmul(value if source.is_float else code.ir.fsub(value, zero_points), scales)
            code.store(value, code.at(reals, (column, self._pixel_bytes), (channel, 4)))
            return value

        def centred(column: Index, channel: Index) -> Value:
            value = code.load(floats, code.at(reals, (column, self._pixel_bytes), (channel, 4)))
            return code.ir.fsub(value, code.broadcast(F32, code.at(means, (column, 4)), lanes))

        def square(column: Index, channel: Index) -> Value:
            value = centred(column, channel)
            return code.ir.fmul(value, value)

        with code.loop(rows) as row:
            with code.loop(columns) as x:
                code.store(self._mean(code, partial(real, row, x)), code.at(means, (x, 4)))
            with code.loop(columns) as x:
                code.store(self._mean(code, partial(square, x)), code.at(spreads, (x, 4)))
            with code.loop(-(-columns // lanes)) as block:
                place = code.at(spreads, (block, 4 * lanes))
                variances = code.ir.fadd(code.load(floats, place), floats([self.epsilon] * lanes))
                code.store(_inverse_square_root(code, variances), place)
            with code.loop(columns) as x:
                factor = code.broadcast(F32, code.at(spreads, (x, 4)), lanes)
                for first, length in code.chunks(round_up(channels, lanes), _VECTORS_AT_ONCE * lanes, {}):
                    heads = {
                        (0, 0, block): code.ir.fmul(centred(x, code.sum(first, block * lanes)), factor)
                        for block in range(length // lanes)
                    }
                    self.epilogue.emit(code, row, x, first, heads)

    def _mean(self, code: Code, term: Callable[[Index], Value]) -> Value:
        """Of a pixel's terms, in the interpreter's order. `term` gives a vector by its first channel."""
        channels, lanes = self.epilogue.output.shape[2], self.epilogue.lanes
        zeros = vector(F32, lanes)(None)
        sums = dict.fromkeys(range(0, PARTIAL_SUMS, lanes), zeros)
        for first, length in code.chunks(channels, PARTIAL_SUMS, sums):
            for offset in range(0, length, lanes):
                value = term(code.sum(first, offset))
                if (live := length - offset) < lanes:
                    value = code.shuffle(value, [*range(live), *range(lanes + live, 2 * lanes)], zeros)
                sums[offset] = code.ir.fadd(sums[offset], value)
        vectors = list(sums.values())
        while half := len(vectors) // 2:
            vectors = list(map(code.ir.fadd, vectors[:half], vectors[half:]))
        total = vectors[0]
        while half := total.type.count // 2:
            total = code.ir.fadd(code.shuffle(total, range(half)), code.shuffle(total, range(half, 2 * half)))
        return code.ir.fmul(total, total.type([float(np.float32(1 / channels))]))


def _inverse_square_root(code: Code, x: Value) -> Value:
    floats, lanes = x.type, x.type.count
    halved_bits = code.ir.ashr(code.ir.bitcast(x, vector(I32, lanes)), splat(I32, lanes, 1))
    root = code.ir.bitcast(code.ir.sub(splat(I32, lanes, ROOT_ESTIMATE), halved_bits), floats)
    minus_half = code.ir.fmul(x, floats([-0.5] * lanes))
    for _ in range(NEWTON_STEPS):
        product = code.ir.fmul(code.ir.fmul(minus_half, root), root)
        root = code.ir.fmul(root, code.ir.fadd(product, floats([1.5] * lanes)))
    return root
