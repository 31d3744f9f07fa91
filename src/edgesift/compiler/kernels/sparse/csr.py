"""The scalar CSR kernel, for CPUs without vectors, where flash is short. It takes 3 bytes a weight.

Weights come in groups: all of an output's or, in a layer with areas, those of one pair of maps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I16, I32, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, Layout
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner
from edgesift.compiler.kernels.epilogue import Place, Sums
from edgesift.compiler.kernels.sparse.by_channel import SparseLoopNest
from edgesift.model import costs

_CYCLES_A_PRODUCT = 5.0


class CsrPlanner(ConvPlanner):
    is_required = True

    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        """Wherever CSR is the smaller form."""
        op = layer.op
        csr_bytes = int(np.count_nonzero(op.weights)) * (2 + op.weights.itemsize)
        return op.areas is not None or (op.groups == 1 and csr_bytes < op.weights.nbytes)

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, self.halo = layer, layer.op.padding
        self.cycles = _CYCLES_A_PRODUCT * costs.macs(layer.model, [layer.op])

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> "CsrKernel":
        op, source = self._layer.op, layouts[1]
        weights = op.weights.transpose(0, 3, 1, 2)
        stored = weights != 0
        # A loop runs at least once, so an output without weights stores a zero.
        stored[:, 0, 0, 0] |= ~stored.any(axis=(1, 2, 3))
        output, channel, row, column = stored.nonzero()
        offsets = source.offset(row, column, channel)
        keys = output * weights.shape[1] + channel * (op.areas is not None)
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        zeros = weights[stored] * op.zero_points(self._layer.source)[channel]
        masks = None
        if op.areas is not None:
            bits = op.areas[output[firsts], :, :, channel[firsts]].reshape(len(firsts), -1)
            packed = np.packbits(bits, axis=1, bitorder="little")
            masks = constants.add(packed), packed.shape[1], op.areas.shape[2]
        is_int16 = bool(offsets.max() < 2**15)
        return CsrKernel(
            op.window,
            self._layer.epilogue(layouts, constants),
            biases=constants.add(op.bias),
            bounds=constants.add(np.searchsorted(output[firsts], range(len(weights) + 1)).astype("i4")),
            first_weights=constants.add(np.append(firsts, len(offsets)).astype(np.int32)),
            starts=constants.add(-np.add.reduceat(zeros, firsts).astype(op.bias.dtype)),
            masks=masks,
            is_int16=is_int16,
            offsets=constants.add(offsets.astype(np.int16 if is_int16 else np.int32)),
            weights=constants.add(weights[stored]),
        )


@dataclass(frozen=True)
class CsrKernel(SparseLoopNest):
    """Its steps are the groups. Its numbers are offsets of tables."""

    first_weights: int
    starts: int
    """Each group's sum begins here, which takes the zero points off."""
    masks: tuple[int, int, int] | None
    """Of a bit for each position of each group; a group's bytes; and the positions in a row."""
    is_int16: bool
    """Whether 16 bits hold every input's offset."""
    offsets: int
    weights: int

    kind = "sparse list"

    def _add_step(self, code: Code, totals: Sums, corner: Value, step: Index, at: Sequence[Index]) -> None:
        add = code.ir.fadd if self.epilogue.inputs[0].is_float else code.ir.add
        for place, value in self._sums(code, corner, step).items():
            totals[place] = add(totals[place], self._masked(code, value, step, at, place))

    def _sums(self, code: Code, corner: Value, group: Index) -> Sums:
        constants, source = code.arguments[0], self.epilogue.inputs[0]
        kind, narrow = vector(F32 if source.is_float else I8, 1), I16 if self.is_int16 else I32
        sums = self._starting_at(code, self.starts, group)
        first, last = (code.entry(code.at(constants, self.first_weights), group, field=k) for k in (0, 1))
        with code.loop(last, sums, first) as step:
            offset = code.load(narrow, code.at(constants, self.offsets, (step, narrow.width // 8)))
            pixel = code.at(corner, (code.ir.sext(offset, code.index), 1))
            weight = code.load(kind, code.at(constants, self.weights, (step, source.value_bytes)))
            for place, total in sums.items():
                value = code.load(kind, self._input(code, pixel, place))
                if source.is_float:
                    sums[place] = code.overloaded("fmuladd", value, weight, total)
                else:
                    wide = code.ir.zext(value, total.type), code.ir.sext(weight, total.type)
                    sums[place] = code.ir.add(total, code.ir.mul(*wide))
        return sums

    def _masked(self, code: Code, value: Value, group: Index, at: Sequence[Index], place: Place) -> Value:
        if self.masks is None:
            return value
        table, size, width = self.masks
        position = code.sum(
            code.linear(at[0], self.epilogue.pooling[0] * width, place[0] * width),
            code.linear(at[1], self.epilogue.pooling[1], place[1]),
        )
        bit = code.sum(code.linear(group, 8 * size), position)
        byte = code.load(I8, code.at(code.arguments[0], table, (code.ir.lshr(bit, code.index(3)), 1)))
        mask = code.ir.shl(I8(1), code.ir.and_(code.ir.trunc(bit, I8), I8(7)))
        return code.ir.select(
            code.ir.icmp_unsigned("!=", code.ir.and_(byte, mask), I8(0)), value, value.type(None)
        )
