"""The meaning of every op, in plain NumPy. Compiled code is right when it agrees with this file.

Integer sums are exact. Every other step is one float32 operation, in the order written here. The only freedom
left to a back end is the order of the sums in a float convolution or a float average.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesift.model.model import Model
from edgesift.model.ops import IMAGE, AveragePool, Conv, MaxPool, Op
from edgesift.model.stage import Speed
from edgesift.model.tensor import Array, Encoding, Tensor
from edgesift.model.window import Window


def interpret(model: Model, pixels: Array, speed: Speed = "auto") -> tuple[Array, Array]:
    """Logits (N, classes) and exits (N) for uint8 pixels (N, H, W, C)."""
    exits = model.exits(speed)
    values = evaluate(model, pixels, model.ops_for(exits))
    logits = np.empty((len(pixels), len(model.classes)), np.float32)
    taken = np.empty(len(pixels), np.int32)
    running = np.ones(len(pixels), bool)
    for index in exits:
        stage = model.stages[index]
        scores = values[stage.logits][:, 0, 0]
        logits[running], taken[running] = scores[running], index
        if stage.stop:
            running &= ~(stage.confidence(scores) >= np.float32(stage.stop.confidence))
    return logits, taken


def evaluate(model: Model, pixels: Array, ops: Iterable[Op]) -> dict[str, Array]:
    """The stored values (N, H, W, C) that each of these ops writes."""
    values = {IMAGE: pixels}
    for op in ops:
        sources = [model.tensors[name] for name in op.inputs]
        values[op.name] = store(_compute(op, [values[name] for name in op.inputs], sources), op.encoding)
    return values


def store(value: Array, encoding: Encoding) -> Array:
    """Floats stay as they are. For uint8: round half to even, add the zero point and saturate."""
    if encoding.is_float:
        return value
    stored: Array = np.clip(np.rint(value) + encoding.zero_point, 0, 255).astype(np.uint8)
    return stored


def _compute(op: Op, stored: Sequence[Array], sources: Sequence[Tensor]) -> Array:
    source = sources[0]
    values = [
        x.astype(np.float32) - tensor.encoding.zero_point for x, tensor in zip(stored, sources, strict=True)
    ]
    result: Array
    match op:
        case Conv():
            result = _accumulate(op, stored[0], source).astype(np.float32) * op.multipliers(source)
        case MaxPool():
            result = _windows(values[0], op.window, fill=-np.inf).max(axis=(3, 4)) * op.rescaling(source)
        case AveragePool():
            sums = _windows(values[0], op.window).sum(axis=(3, 4), dtype=np.float64)
            result = sums.astype(np.float32) * op.multipliers(source)[..., None]
        case _:
            result = op.apply(values, sources)
    return result


def _accumulate(op: Conv, stored: Array, source: Tensor) -> Array:
    """bias + Σ weight × (input − zero point). float64 holds every int32 exactly, and multiplies quickly."""
    dtype = np.float32 if op.is_float else np.float64
    windows = _windows(stored.astype(dtype) - op.zero_points(source).astype(dtype), op.window)
    groups = zip(
        np.split(windows, op.groups, axis=-1), np.split(op.weights.astype(dtype), op.groups), strict=True
    )
    sums = [np.tensordot(patches, weights, axes=((3, 4, 5), (1, 2, 3))) for patches, weights in groups]
    total: Array = np.concatenate(sums, axis=-1) + op.bias
    return total


def _windows(values: Array, window: Window, fill: float = 0) -> Array:
    """(N, H, W, C) as (N, rows, columns, window rows, window columns, C)."""
    top, left, bottom, right = window.padding
    padded = np.pad(values, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
    views = sliding_window_view(padded, window.size, axis=(1, 2))  # type: ignore[call-overload]
    return np.moveaxis(views[:, :: window.stride[0], :: window.stride[1]], 3, -1)
