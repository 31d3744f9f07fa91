"""The reference interpreter, in plain NumPy. Compiled code is right when it agrees with this file.

Integer sums are exact. Every other step is one float32 operation, in the order written here and in the
ops' `apply`. The only freedom left to a back end is the order of the sums in a float convolution or average.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesift.model.model import Model
from edgesift.model.ops import IMAGE, AveragePool, Concat, Conv, LayerNorm, MaxPool, Op, Resize, Upsample
from edgesift.model.stage import Speed
from edgesift.model.tensor import Array, Encoding, Tensor
from edgesift.model.window import Window


def interpret(model: Model, pixels: Array, speed: Speed = "auto") -> tuple[Array, Array]:
    """Logits (N, classes) and exits (N) for uint8 pixels (N, H, W, C)."""
    exits = model.exits(speed)
    return answers(model, run_ops(model, pixels, model.ops_for(exits)), exits)


def answers(model: Model, values: dict[str, Array], exits: Sequence[int]) -> tuple[Array, Array]:
    """Each image's logits at the first of these exits that stops it, and that exit."""
    count = len(values[IMAGE])
    logits = np.empty((count, len(model.classes)), np.float32)
    taken = np.empty(count, np.int32)
    running = np.ones(count, bool)
    for index in exits:
        stage = model.stages[index]
        scores = values[stage.logits][:, 0, 0]
        logits[running], taken[running] = scores[running], index
        running &= ~stage.stops(scores)
    return logits, taken


def run_ops(model: Model, pixels: Array, ops: Iterable[Op]) -> dict[str, Array]:
    """The stored values (N, H, W, C) that each of these ops writes."""
    values = {IMAGE: pixels}
    for op in ops:
        sources = [model.tensors[name] for name in op.inputs]
        values[op.name] = store(_compute(op, [values[name] for name in op.inputs], sources), op.encoding)
    return values


def store(value: Array, encoding: Encoding) -> Array:
    """Floats stay as they are. For uint8: add the zero point, round half to even and saturate."""
    if encoding.is_float:
        return value
    stored: Array = np.rint(value + encoding.zero_points).clip(0, 255).astype(np.uint8)
    return stored


def _compute(op: Op, stored: Sequence[Array], sources: Sequence[Tensor]) -> Array:
    values = [
        x if tensor.encoding.is_float else x.astype(np.float32) - tensor.encoding.zero_points
        for x, tensor in zip(stored, sources, strict=True)
    ]
    match op:
        case Conv():
            values = [_accumulate(op, stored[0], sources[0]).astype(np.float32, copy=False)]
        case MaxPool():
            values = [windows(values[0], op.window, fill=-np.inf).max(axis=(3, 4))]
        case AveragePool():
            sums = windows(values[0], op.window).sum(axis=(3, 4), dtype=np.float64)
            values = [sums.astype(np.float32) * op.shares(sources[0].shape)[..., None]]
        case Resize():
            down, across = (op.overlaps(sources[0].shape, axis).astype(np.float64) for axis in (0, 1))
            sums = np.einsum("yh,nhwc,xw->nyxc", down, stored[0], across, optimize=True)
            values = [sums.astype(np.float32) * op.share(sources[0].shape)]
        case LayerNorm():
            values = [op.standardised(values[0], sources[0])]
        case Upsample():
            values = [values[0].repeat(op.factors[0], axis=1).repeat(op.factors[1], axis=2)]
        case Concat():
            parts = zip(op.parts(sources).values(), values, sources, strict=True)
            return np.concatenate([part.apply([value], [source]) for part, value, source in parts], axis=-1)
    return op.apply(values, sources)


def _accumulate(op: Conv, stored: Array, source: Tensor) -> Array:
    """bias + Σ weight × (input − zero point). float64 holds every int32 exactly, and multiplies quickly."""
    values = stored if op.is_float else (stored - op.zero_points(source)).astype(np.float64)
    patches = windows(values, op.window)
    weights = op.weights.astype(values.dtype, copy=False)
    if op.areas is not None:
        by_position = weights[:, None, None] * op.areas[:, :, :, None, None]
        sums = np.einsum("nyxrci,oyxrci->nyxo", patches, by_position, optimize=True)
    elif op.groups == 1:
        sums = np.tensordot(patches, weights, axes=((3, 4, 5), (1, 2, 3)))
    else:
        by_group = weights.reshape(op.groups, -1, *weights.shape[1:]).transpose(2, 3, 0, 1, 4).copy()
        sums = np.einsum("nyxrcgi,rcgoi->nyxgo", patches.reshape(*patches.shape[:5], op.groups, -1), by_group)
    total: Array = sums.reshape(*patches.shape[:3], -1) + op.bias
    return total


def windows(values: Array, window: Window, fill: float = 0) -> Array:
    """(N, H, W, C) as (N, rows, columns, window rows, window columns, C)."""
    rows, columns = window.positions(values.shape[1:])
    top, left, bottom, right = window.padding
    if window.ceil:
        bottom, right = bottom + window.stride[0], right + window.stride[1]
    if top or left or bottom or right:
        values = np.pad(values, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
    views = sliding_window_view(values, window.size, axis=(1, 2))
    return np.moveaxis(views[:, :: window.stride[0], :: window.stride[1]][:, :rows, :columns], 3, -1)
