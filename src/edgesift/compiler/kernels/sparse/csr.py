"""The sparse kernel for CPUs without vectors, where flash is short: a list of weights, at 3 bytes each.

Weights come in groups: all of an output's or, in a layer with areas, those of one pair of maps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, I16, I32, Code, Index, Value, vector
from edgesift.compiler.ir.layout import Constants, Layout
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner
from edgesift.compiler.kernels.direct.loop_nest import pooled_floats
from edgesift.compiler.kernels.epilogue import Epilogue, Place
from edgesift.model import Window, costs

_CYCLES_A_PRODUCT = 5.0


class CsrPlanner(ConvPlanner):
    is_required = True

    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        """Wherever the list is the smaller form."""
        op = layer.op
        listed_bytes = int(np.count_nonzero(op.weights)) * (2 + op.weights.itemsize)
        return op.areas is not None or (op.groups == 1 and listed_bytes < op.weights.nbytes)

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, self.halo = layer, layer.op.padding
        self.cycles = _CYCLES_A_PRODUCT * costs.macs(layer.model, [layer.op])

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> "CsrKernel":
        op, source = self._layer.op, layouts[1]
        weights = op.weights.transpose(0, 3, 1, 2)
        listed = weights != 0
        # A loop runs at least once, so an output without weights lists a zero.
        listed[:, 0, 0, 0] |= ~listed.any(axis=(1, 2, 3))
        output, channel, row, column = listed.nonzero()
        offsets = row * source.row_bytes + column * source.pixel_bytes + channel * source.value_bytes
        keys = output * weights.shape[1] + channel * (op.areas is not None)
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        zeros = weights[listed] * op.zero_points(self._layer.source)[channel]
        masks = None
        if op.areas is not None:
            bits = op.areas[output[firsts], :, :, channel[firsts]].reshape(len(firsts), -1)
            packed = np.packbits(bits, axis=1, bitorder="little")
            masks = constants.add(packed), packed.shape[1], op.areas.shape[2]
        is_near = bool(offsets.max() < 2**15)
        return CsrKernel(
            op.window,
            self._layer.group.pooling,
            self._layer.epilogue(layouts, constants),
            biases=constants.add(op.bias),
            first_groups=constants.add(np.searchsorted(output[firsts], range(len(weights) + 1)).astype("i4")),
            first_weights=constants.add(np.append(firsts, len(offsets)).astype(np.int32)),
            starts=constants.add(-np.add.reduceat(zeros, firsts).astype(op.bias.dtype)),
            masks=masks,
            is_near=is_near,
            offsets=constants.add(offsets.astype(np.int16 if is_near else np.int32)),
            weights=constants.add(weights[listed]),
        )


@dataclass(frozen=True)
class CsrKernel:
    """Its numbers are offsets of tables."""

    window: Window
    pooling: tuple[int, int]
    epilogue: Epilogue
    biases: int
    first_groups: int
    first_weights: int
    starts: int
    """Each group's sum begins here, which takes the zero points off."""
    masks: tuple[int, int, int] | None
    """Of a bit for each position of each group; a group's bytes; and the positions in a row."""
    is_near: bool
    """Whether 16 bits hold every input's offset."""
    offsets: int
    weights: int

    kind = label = "sparse list"
    workspace_bytes = 0

    def emit(self, code: Code) -> None:
        constants, _, pixels, *_ = code.arguments
        source = self.epilogue.inputs[0]
        rows, columns, channels = self.epilogue.output.shape
        with code.loop(rows) as row, code.loop(columns) as column, code.loop(channels) as output:
            corner = source.window_corner(code, pixels, self.window, self.pooling, row, column)
            totals = self._starting_at(code, self.biases, output)
            first, last = (code.entry(code.at(constants, self.first_groups), output, field=k) for k in (0, 1))
            with code.loop(last, totals, first) as group:
                for place, value in self._sums(code, corner, group).items():
                    kept = self._masked(code, value, group, row, column, place)
                    totals[place] = (code.ir.fadd if source.is_float else code.ir.add)(totals[place], kept)
            self.epilogue.emit(code, row, column, output, pooled_floats(code, totals, self.pooling))

    def _starting_at(self, code: Code, table: int, index: Index) -> dict[Place, Value]:
        kind = vector(F32 if self.epilogue.inputs[0].is_float else I32, 1)
        start = code.load(kind, code.at(code.arguments[0], table, (index, 4)))
        return {(y, x, 0): start for y, x in product(*map(range, self.pooling))}

    def _sums(self, code: Code, corner: Value, group: Index) -> dict[Place, Value]:
        constants, source, stride = code.arguments[0], self.epilogue.inputs[0], self.window.stride
        kind, near = vector(F32 if source.is_float else I8, 1), I16 if self.is_near else I32
        sums = self._starting_at(code, self.starts, group)
        first, last = (code.entry(code.at(constants, self.first_weights), group, field=k) for k in (0, 1))
        with code.loop(last, sums, first) as step:
            offset = code.load(near, code.at(constants, self.offsets, (step, near.width // 8)))
            pixel = code.at(corner, (code.ir.sext(offset, code.index), 1))
            weight = code.load(kind, code.at(constants, self.weights, (step, source.value_bytes)))
            for (y, x, _), total in sums.items():
                value = code.load(kind, code.at(pixel, source.offset(y * stride[0], x * stride[1])))
                if source.is_float:
                    sums[y, x, 0] = code.overloaded("fmuladd", value, weight, total)
                else:
                    wide = code.ir.zext(value, total.type), code.ir.sext(weight, total.type)
                    sums[y, x, 0] = code.ir.add(total, code.ir.mul(*wide))
        return sums

    def _masked(
        self, code: Code, value: Value, group: Index, row: Index, column: Index, place: Place
    ) -> Value:
        if self.masks is None:
            return value
        table, size, width = self.masks
        position = code.sum(
            code.linear(row, self.pooling[0] * width, place[0] * width),
            code.linear(column, self.pooling[1], place[1]),
        )
        bit = code.sum(code.linear(group, 8 * size), position)
        byte = code.load(I8, code.at(code.arguments[0], table, (code.ir.lshr(bit, code.index(3)), 1)))
        mask = code.ir.shl(I8(1), code.ir.and_(code.ir.trunc(bit, I8), I8(7)))
        return code.ir.select(
            code.ir.icmp_unsigned("!=", code.ir.and_(byte, mask), I8(0)), value, value.type(None)
        )
