"""3×3 convolutions with a third to a sixth of the multiplications, for training in float32 on a CPU.

Winograd's algorithm (Lavin and Gray, 2016), written as matrix products so that autograd gives its gradients.
The largest error is about a thousandth of a typical output, less than bf16's.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_POINTS = np.array([0, 1, -1, 2, -1 / 2, 1 / 2, -2, 3 / 2, -2 / 3])
_LONGEST_TILE = len(_POINTS) - 1
_LONGEST_SIDE = 20
"""On larger maps the transformed values fall out of the cache, and it is slower than the direct way."""
# In multiply-adds, from timings: moving one transformed value, and one transformed weight, through memory.
_VALUE_COST, _WEIGHT_COST = 32, 24


class WinogradConvolutions(TorchFunctionMode):
    """While active, each convolution that it would speed up runs this way, in any module."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and args[3:] == ((1, 1), (1, 1), (1, 1), 1) and pays(args[0], args[1]):
            images, weights, bias = args[:3]
            sums = convolve(images, weights)
            return sums if bias is None else sums + bias[:, None, None]
        return func(*args, **(kwargs or {}))


def pays(images: Tensor, weights: Tensor) -> bool:
    if weights.shape[2:] != (3, 3) or images.ndim != 4 or images.dtype != torch.float32:
        return False
    count, inputs, height, width = images.shape
    if not count or max(height, width) > _LONGEST_SIDE:
        return False
    if height == width == 1:
        return True
    rows, columns, outputs = len(_axis(height).inward), len(_axis(width).inward), len(weights)
    products = rows * columns * inputs * outputs * (1 + _WEIGHT_COST / count)
    transforms = rows * width * (height + columns) + _VALUE_COST * rows * columns
    return products + transforms * (inputs + outputs) < 0.9 * 9 * height * width * inputs * outputs


def convolve(images: Tensor, weights: Tensor) -> Tensor:
    """As `conv2d(images, weights, padding=1)`, channels last."""
    count, inputs, height, width = images.shape
    if height == width == 1:
        # Only the centre tap is on the map, and oneDNN's gradient for this shape is very slow.
        return (images.flatten(1) @ weights[:, :, 1, 1].T)[:, :, None, None]
    down, across = _axis(height), _axis(width)
    rows, columns = len(down.inward), len(across.inward)
    filters = torch.kron(down.filters, across.filters) @ weights.permute(2, 3, 0, 1).reshape(9, -1)
    values = _along(down.inward, images.permute(0, 2, 3, 1).reshape(count, height, -1))
    values = _along(across.inward, values.view(count * rows, width, inputs)).view(count, -1, inputs)
    sums = values.transpose(0, 1).bmm(filters.view(rows * columns, -1, inputs).transpose(1, 2))
    sums = _along(across.outward, (down.outward @ sums.view(rows, -1)).view(height, columns, -1))
    return (
        sums.view(height, width, count, -1).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
    )


def _along(matrix: Tensor, values: Tensor) -> Tensor:
    """The matrix times each of a stack. `@` would copy the stack to transpose it."""
    return matrix.expand(len(values), -1, -1).bmm(values)


class _Axis(NamedTuple):
    """The three transforms of one whole row or column, with its padding and all of its tiles."""

    inward: Tensor
    filters: Tensor
    outward: Tensor


@cache
def _axis(length: int) -> _Axis:
    tiles = math.ceil(length / _LONGEST_TILE)
    tile = math.ceil(length / tiles)

    def evaluation(terms: int) -> Any:
        """From a polynomial's coefficients to its values at the points, and at infinity."""
        return np.vstack([np.vander(_POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    inward = np.zeros((tiles, tile + 2, tiles * tile + 2))
    for index in range(tiles):
        inward[index, :, index * tile : (index + 1) * tile + 2] = np.linalg.inv(evaluation(tile + 2)).T
    matrices = (
        np.concatenate(inward)[:, 1 : length + 1],
        np.tile(evaluation(3), (tiles, 1)),
        np.kron(np.eye(tiles), evaluation(tile).T)[:length],
    )
    return _Axis(*(torch.from_numpy(np.ascontiguousarray(matrix, np.float32)) for matrix in matrices))
