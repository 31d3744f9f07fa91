"""Plans the sparse kernel vectorised over pixels: its tile, and its weights packed as groups of steps."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesift.compiler.ir.layout import Constants, Layout, padded, round_up
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner
from edgesift.compiler.kernels.sparse.by_pixel import ByPixelKernel
from edgesift.compiler.kernels.tiling import Axis
from edgesift.model import Array

_SPARE_REGISTERS = 4
# Estimated cycles: the least for a vector in a step, whose load may cross a cache line; the step's own
# work; the start and end of a group; and a vector's share of a transpose.
_VECTOR, _STEP, _GROUP, _TRANSPOSE = 0.6, 1.0, 12.0, 4.0


class ByPixelPlanner(ConvPlanner):
    @staticmethod
    def suits(layer: ConvLayer) -> bool:
        op = layer.op
        return op.is_sparse and (op.groups, op.stride) == (1, (1, 1)) and not layer.model.is_dense(op)

    def __init__(self, layer: ConvLayer) -> None:
        self._layer, op, target = layer, layer.op, layer.target
        self._product = target.float_dot if op.is_float else target.int16_dot
        self.halo = top, left, bottom, right = op.padding
        lanes, (height, width, inputs) = target.lanes, layer.source.shape
        rows, columns, outputs = layer.model.tensors[layer.group.output].shape
        self._outputs = round_up(outputs, lanes)
        self._columns = Axis(columns, min(columns, lanes // layer.group.pooling[1]))
        extent = self._columns.starts()[-1] * layer.group.pooling[1] + lanes + op.window.size[1] - 1
        self._planes = (
            inputs if inputs < lanes else round_up(inputs, lanes),
            top + height + bottom,
            round_up(max(left + width + right, extent), lanes),
        )
        # (outputs, inputs, rows, columns): the taps at which a step begins. An int8 step covers the next too.
        self._weights = padded(op.weights.transpose(0, 3, 1, 2), self._outputs)
        self._begins = self._weights != 0
        for column in () if op.is_float else range(1, op.window.size[1]):
            self._begins[..., column] &= ~self._begins[..., column - 1]
        # Only a group's sums need registers; the totals of several groups can wait in memory.
        most = (target.registers - _SPARE_REGISTERS) // layer.group.pooling[0]
        choices = (self._choice(Axis(rows, step)) for step in range(1, min(rows, most) + 1))
        self.cycles, self._rows = min(choices, key=lambda choice: choice[0])

    def _choice(self, rows: Axis) -> tuple[float, Axis]:
        lanes, tiles = self._layer.target.lanes, rows.count * self._columns.count
        vectors = rows.step * self._layer.group.pooling[0]
        by_pair = self._begins.sum(axis=(2, 3))
        steps, groups = tiles * by_pair.sum(), tiles * self._outputs
        if self._layer.op.areas is not None:
            masks = self._masks(self._layer.op.areas, rows)
            live, whole = masks.any(axis=(3, 4)), masks.all(axis=(3, 4))
            steps, groups = (live * by_pair).sum(), groups + live.sum() - whole.sum()
        transposes = tiles * rows.step * self._outputs + np.prod(self._planes) / lanes
        step = max(vectors * max(_VECTOR, self._product.cycles) + _STEP, self._product.latency)
        busy = steps * step + groups * (_GROUP + vectors)
        return float(busy + transposes * _TRANSPOSE), rows

    def _masks(self, areas: Array, rows: Axis) -> Array:
        """(tiles, outputs, inputs, a tile's rows, lanes)."""
        (down, across), lanes = self._layer.group.pooling, self._layer.target.lanes
        maps = padded(areas.transpose(0, 3, 1, 2), self._outputs) & self._begins.any(
            axis=(2, 3), keepdims=True
        )
        views = sliding_window_view(
            padded(maps, maps.shape[3] + lanes, axis=3), (rows.step * down, lanes), (2, 3)
        )
        return np.stack(
            [views[:, :, y * down, x * across] for y in rows.starts() for x in self._columns.starts()]
        )

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> ByPixelKernel:
        op, counts = self._layer.op, self._begins.sum(axis=(2, 3))
        zero_points = op.zero_points(self._layer.source)
        offsets = (-self._weights.sum(axis=(2, 3)) * zero_points).astype(op.bias.dtype)
        bias, masked = padded(op.bias, self._outputs), None
        # The pairs of maps in running order: each one's list (a tile's output), output, input and mask.
        if op.areas is None:
            offsets[:, 0] += bias
            lists, inputs = np.indices(counts.shape).reshape(2, -1)
            outputs, masks = lists, np.zeros_like(lists)
        else:
            by_tile = self._masks(op.areas, self._rows)
            live = np.asarray(by_tile.any(axis=(3, 4)))
            live[..., 0] |= ~live.any(axis=2)
            distinct, chosen = np.unique(-by_tile[live].astype(np.int8), axis=0, return_inverse=True)
            tiles, outputs, inputs = live.nonzero()
            pairs = np.stack(
                [tiles * self._outputs + outputs, outputs, inputs, chosen.ravel() * distinct[0].nbytes]
            )
            lists, outputs, inputs, masks = pairs[:, np.lexsort(pairs[[3, 0]])]
        # Pairs of one list that have one mask share a group.
        firsts = np.flatnonzero(np.diff(lists, prepend=-1) | np.diff(masks, prepend=-1))
        if op.areas is not None:
            bounds = np.searchsorted(lists[firsts], np.arange(lists[-1] + 2)).astype(np.int32)
            masked = constants.add(bias), constants.add(bounds), constants.add(distinct)
        lengths = counts[outputs, inputs]
        ends, sizes = counts.cumsum().reshape(counts.shape)[outputs, inputs], np.add.reduceat(lengths, firsts)
        steps = self._steps()[np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())]
        # A last step multiplies by zero. It fills an empty group, since a loop runs at least once.
        first_steps = np.where(sizes > 0, sizes.cumsum() - sizes, len(steps))
        starts = np.add.reduceat(offsets[outputs, inputs], firsts, dtype=offsets.dtype).view(np.int32)
        groups = np.column_stack([first_steps, first_steps + np.maximum(sizes, 1), starts, masks[firsts]])
        return ByPixelKernel(
            self._product,
            op.padding,
            (self._rows, self._columns),
            self._planes,
            self._layer.epilogue(layouts, constants),
            steps=constants.add(padded(steps, len(steps) + 1)),
            groups=constants.add(groups.astype(np.int32)),
            masked=masked,
        )

    def _steps(self) -> Array:
        output, plane, row, column = self._begins.nonzero()
        weights = padded(self._weights, self._weights.shape[3] + 1, axis=3)
        taps = weights[output[:, None], plane[:, None], row[:, None], column[:, None] + np.arange(2)]
        words = taps[:, :1].copy() if self._layer.op.is_float else taps.astype(np.int16)
        places = 4 * ((plane * self._planes[1] + row) * self._planes[2] + column)
        return np.column_stack([places, words.view(np.int32)]).astype(np.int32)
