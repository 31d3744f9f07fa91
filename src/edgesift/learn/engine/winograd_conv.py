"""3×3 convolutions with a third to a sixth of the multiplications, for training in float32 on a CPU.

Winograd's algorithm (Lavin and Gray, 2016), as matrix products on a few images at a time. The largest error
is about a thousandth of a typical output, less than bf16's.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_POINTS = np.array([0, 1, -1, 2, -1 / 2, 1 / 2, -2, 3 / 2, -2 / 3])
_LONGEST_TILE = len(_POINTS) - 1
_TILES_AT_ONCE = 128
"""Enough for an efficient product, and few enough to stay in the cache."""
# In multiply-adds, from timings: transforming one value, and moving one transformed weight through memory.
_VALUE_COST, _WEIGHT_COST = 72, 24


class WinogradConvolutions(TorchFunctionMode):
    """While active, each convolution that it would speed up runs this way, in any module."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for padding in (0, 1) if func is torch.conv2d else ():
            if args[3:] == ((1, 1), (padding, padding), (1, 1), 1) and pays(args[0], args[1], padding):
                images, weights, bias = args[:3]
                sums = convolve(images, weights, padding)
                return sums if bias is None else sums + bias[:, None, None]
        return func(*args, **(kwargs or {}))


def pays(images: Tensor, weights: Tensor, padding: int) -> bool:
    if weights.shape[2:] != (3, 3) or images.ndim != 4 or images.dtype != torch.float32:
        return False
    count, inputs, *sides = images.shape
    height, width = (side + 2 * padding - 2 for side in sides)
    if not count or min(height, width) < 1:
        return False
    if height == width == 1:
        return True
    down, across, outputs = _axis(height), _axis(width), len(weights)
    tiles = down.tiles * across.tiles
    products = inputs * outputs * (tiles + _WEIGHT_COST / min(count, _images_at_once(tiles)))
    cost = len(down.inward) * len(across.inward) * (products + tiles * _VALUE_COST * (inputs + outputs))
    return cost < 0.9 * 9 * height * width * inputs * outputs


def convolve(images: Tensor, weights: Tensor, padding: int) -> Tensor:
    """As `conv2d(images, weights, padding=padding)`, channels last."""
    height, width = (side + 2 * padding - 2 for side in images.shape[2:])
    if height == width == 1:
        # A dense layer, and oneDNN's gradient for this shape is very slow.
        inside = weights[:, :, padding : 3 - padding, padding : 3 - padding]
        return (images.movedim(1, -1).flatten(1) @ inside.movedim(1, -1).flatten(1).T)[:, :, None, None]
    down, across = _axis(height), _axis(width)
    filters = torch.kron(down.filters, across.filters) @ weights.permute(2, 3, 1, 0).reshape(9, -1)
    below, right = down.tiles * down.tile - height, across.tiles * across.tile - width
    values = images.movedim(1, -1)
    if padding or below or right:
        values = functional.pad(values, (0, 0, padding, padding + right, padding, padding + below))
    sums: Tensor = _Tiled.apply(values, filters.view(-1, weights.shape[1], len(weights)), down, across)
    return (sums[:, :height, :width].contiguous() if below or right else sums).movedim(-1, 1)


class _Axis(NamedTuple):
    """A row or column of outputs as equal tiles, and the three transforms of one."""

    tiles: int
    tile: int
    inward: Tensor
    filters: Tensor
    outward: Tensor


class _Tiled(torch.autograd.Function):
    """From values (N, H, W, C) that fill whole tiles, and transformed filters (points, inputs, outputs)."""

    @staticmethod
    def forward(context: Any, values: Tensor, filters: Tensor, down: _Axis, across: _Axis) -> Tensor:
        points, inputs, outputs = filters.shape
        sums = values.new_empty(len(values), values.shape[1] - 2, values.shape[2] - 2, outputs)
        context.axes, context.count = (down, across), _images_at_once(down.tiles * across.tiles)
        transformed = []
        for source, target in zip(
            torch.split(values, context.count), torch.split(sums, context.count), strict=True
        ):
            own = _transform(down.inward, across.inward, _tiles(source, down, across, 2))
            transformed.append(own.view(points, -1, inputs))
            tiles = _tiles(target, down, across, 0)
            tiles.copy_(_transform(down.outward, across.outward, transformed[-1].bmm(filters)).view_as(tiles))
        context.save_for_backward(filters, *transformed)
        return sums

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (filters, *transformed), (down, across) = context.saved_tensors, context.axes
        points, inputs, outputs = filters.shape
        count, height, width, _ = gradient.shape
        by_value = gradient.new_zeros(count, height + 2, width + 2, inputs)
        by_filter = torch.zeros_like(filters)
        parts = zip(
            *(torch.split(each, context.count) for each in (gradient, by_value)), transformed, strict=True
        )
        for source, target, values in parts:
            own = _transform(down.outward.T, across.outward.T, _tiles(source, down, across, 0))
            by_filter.baddbmm_(values.mT, own.view(points, -1, outputs))
            if context.needs_input_grad[0]:
                tiles = _tiles(target, down, across, 2)
                passed = own.view(points, -1, outputs).bmm(filters.mT)
                passed = _transform(down.inward.T, across.inward.T, passed).view_as(tiles)
                for part in product(_apart(down), _apart(across)):
                    tiles[part].add_(passed[part])
        return by_value if context.needs_input_grad[0] else None, by_filter, None, None


def _tiles(maps: Tensor, down: _Axis, across: _Axis, overlap: int) -> Tensor:
    """A view of (N, H, W, C) as (row in a tile, column in a tile, N, tiles down, tiles across, C)."""
    rows = maps.unfold(1, down.tile + overlap, down.tile)
    return rows.unfold(2, across.tile + overlap, across.tile).permute(4, 5, 0, 1, 2, 3)


def _apart(axis: _Axis) -> list[slice]:
    """Parts of an input tile that never overlap the same part of its neighbour."""
    return [slice(None)] if axis.tiles == 1 else [slice(axis.tile), slice(axis.tile, None)]


def _transform(down: Tensor, across: Tensor, tiles: Tensor) -> Tensor:
    rows = (down @ tiles.reshape(down.shape[1], -1)).view(len(down), across.shape[1], -1)
    return across.expand(len(down), -1, -1).bmm(rows)  # `@` would copy the stack to transpose it.


def _images_at_once(tiles: int) -> int:
    return max(1, _TILES_AT_ONCE // tiles)


@cache
def _axis(length: int) -> _Axis:
    tiles = math.ceil(length / _LONGEST_TILE)
    tile = math.ceil(length / tiles)

    def evaluation(terms: int) -> Any:
        """From a polynomial's coefficients to its values at the points, and at infinity."""
        return np.vstack([np.vander(_POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return _Axis(tiles, tile, *(torch.from_numpy(np.ascontiguousarray(m, np.float32)) for m in matrices))
