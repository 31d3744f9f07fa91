"""Prepares a sparse layer for the kernel on planes: its steps, their groups, and its tile."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesift.compiler.epilogue import trace
from edgesift.compiler.fusion import Chain
from edgesift.compiler.layout import Constants, Layout, padded, round_up
from edgesift.compiler.planes import PlanesKernel
from edgesift.compiler.products import Floats, Halves
from edgesift.compiler.targets import Target
from edgesift.compiler.tiling import Axis
from edgesift.model import Array, Conv, Model

_SPARE_REGISTERS = 4
# Estimated cycles: a vector in a step, whose load crosses a cache line half the time; the step's own work;
# the start and end of a group; and a vector's share of turning a square of them.
_VECTOR, _STEP, _GROUP, _TURN = 0.8, 0.7, 8.0, 3.5


class _Choice(NamedTuple):
    cycles: float
    rows: Axis


class PlanesPlan:
    def __init__(self, model: Model, chain: Chain, op: Conv, target: Target) -> None:
        self._model, self._chain, self._op, self._target = model, chain, op, target
        self.halo = top, left, bottom, right = op.padding
        lanes, (height, width, inputs) = target.lanes, model.tensors[op.inputs[0]].shape
        rows, columns, outputs = model.tensors[chain.output].shape
        self._outputs = round_up(outputs, lanes)
        self._columns = Axis(columns, min(columns, lanes // chain.pooling[1]))
        reach = self._columns.starts()[-1] * chain.pooling[1] + lanes + op.window.size[1] - 1
        self._planes = (
            inputs if inputs < lanes else round_up(inputs, lanes),
            top + height + bottom,
            round_up(max(left + width + right, reach), lanes),
        )
        # (outputs, inputs, rows, columns): the taps at which a step begins. An int8 step covers the next too.
        self._weights = padded(op.weights.transpose(0, 3, 1, 2), self._outputs)
        self._begins = self._weights != 0
        for column in () if op.is_float else range(1, op.window.size[1]):
            self._begins[..., column] &= ~self._begins[..., column - 1]
        most = (target.registers - _SPARE_REGISTERS) // (1 if op.areas is None else 2) // chain.pooling[0]
        choices = (self._choice(Axis(rows, step)) for step in range(1, min(rows, most) + 1))
        self.cycles, self._rows = min(choices, key=lambda choice: choice.cycles)

    def _choice(self, rows: Axis) -> _Choice:
        lanes, tiles, vectors = (
            self._target.lanes,
            rows.count * self._columns.count,
            rows.step * self._chain.pooling[0],
        )
        by_pair = self._begins.sum(axis=(2, 3))
        steps, groups = tiles * by_pair.sum(), tiles * self._outputs
        if self._op.areas is not None:
            live = self._masks(self._op.areas, rows).any(axis=(3, 4))
            steps, groups = (live * by_pair).sum(), groups + live.sum()
        turns = tiles * rows.step * self._outputs + np.prod(self._planes) / lanes
        busy = steps * max(vectors * _VECTOR + _STEP, 4 * self._op.is_float) + groups * (_GROUP + vectors)
        return _Choice(float(busy + turns * _TURN), rows)

    def _masks(self, areas: Array, rows: Axis) -> Array:
        """(tiles, outputs, inputs, a tile's rows, lanes)."""
        (down, across), lanes = self._chain.pooling, self._target.lanes
        maps = padded(areas.transpose(0, 3, 1, 2), self._outputs) & self._begins.any(
            axis=(2, 3), keepdims=True
        )
        views = sliding_window_view(
            padded(maps, maps.shape[3] + lanes, axis=3), (rows.step * down, lanes), (2, 3)
        )
        return np.stack(
            [views[:, :, y * down, x * across] for y in rows.starts() for x in self._columns.starts()]
        )

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> PlanesKernel:
        op, weights = self._op, self._weights
        zero_points = op.zero_points(self._model.tensors[op.inputs[0]])
        offsets = (-weights.sum(axis=(2, 3)) * zero_points).astype(op.bias.dtype)
        bias, masked = padded(op.bias, self._outputs), None
        # Step 0 multiplies by zero, and stands in for an empty list, since a loop runs at least once.
        ends = 1 + np.cumsum(counts := self._begins.sum(axis=(2, 3))).reshape(counts.shape)
        if op.areas is None:
            starts = bias + offsets.sum(axis=1, dtype=bias.dtype)
            groups = _groups(ends[:, -1], counts.sum(axis=1), starts, np.zeros(len(bias)))
        else:
            masks = self._masks(op.areas, self._rows)
            live = np.asarray(masks.any(axis=(3, 4)))
            live[..., 0] |= ~live.any(axis=2)
            pairs = live.nonzero()[1:]
            distinct, chosen = np.unique(-masks[live].astype(np.int8), axis=0, return_inverse=True)
            groups = _groups(ends[pairs], counts[pairs], offsets[pairs], chosen.ravel() * distinct[0].nbytes)
            bounds = np.cumsum([0, *live.sum(axis=2).ravel()], dtype=np.int32)
            masked = constants.add(bias), constants.add(bounds), constants.add(distinct)
        return PlanesKernel(
            Floats() if op.is_float else Halves(),
            op.padding,
            self._chain.pooling,
            (self._rows, self._columns),
            self._planes,
            trace(self._model, self._chain, layouts, constants, self._target),
            steps=constants.add(self._steps()),
            groups=constants.add(groups),
            masked=masked,
        )

    def _steps(self) -> Array:
        output, plane, row, column = self._begins.nonzero()
        weights = padded(self._weights, self._weights.shape[3] + 1, axis=3)
        taps = weights[output[:, None], plane[:, None], row[:, None], column[:, None] + np.arange(2)]
        words = taps[:, :1].copy() if self._op.is_float else taps.astype(np.int16)
        places = 4 * ((plane * self._planes[1] + row) * self._planes[2] + column)
        return np.vstack([(0, 0), np.column_stack([places, words.view(np.int32)])]).astype(np.int32)


def _groups(ends: Array, counts: Array, starts: Array, masks: Array) -> Array:
    steps = np.where(counts > 0, [ends - counts, ends], [[0], [1]])
    return np.column_stack([*steps, starts.view(np.int32), masks]).astype(np.int32)
