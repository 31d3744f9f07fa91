"""Lowers a model's ops to the hardware's layers, or names the op that cannot be built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgesift.errors import EdgesiftError
from edgesift.fpga.layers import Layer, Matrix, Pooling
from edgesift.fpga.logits import MOST_BITS, Logits, exact_logits
from edgesift.model import IMAGE, Affine, Array, Binarize, Conv, MaxPool, Model, Op, Relu
from edgesift.model.interpreter import store
from edgesift.model.ops.binarize import signed_sums

MOST_CHANNELS = 8192
MOST_WEIGHTS = 2**27
_ADVICE = "the rebnet recipes make networks that it can build"


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]
    logits: Logits


def read_network(model: Model, stage: int) -> Network:
    """The layers that one stage's logits depend on."""
    ops = model.ops_for([stage])
    for op in ops:
        if len(op.inputs) > 1:
            raise _refusal(model, op, f"it joins two paths, and the hardware is a single chain; {_ADVICE}")
    blocks: list[tuple[Conv, list[Op]]] = []
    for op in ops:
        if isinstance(op, Conv):
            blocks.append((op, []))
        elif not blocks:
            raise _refusal(model, op, f"the first op must be a binary layer on the pixels; {_ADVICE}")
        elif isinstance(op, Affine | Relu | MaxPool | Binarize):
            blocks[-1][1].append(op)
        else:
            raise _refusal(model, op, "the hardware has no unit for it")
    matrices: list[Matrix] = []
    for index, (conv, _) in enumerate(blocks):
        matrices.append(_matrix(model, conv, blocks[index - 1][1] if index else []))
        if sum(matrix.weights.size for matrix in matrices) > MOST_WEIGHTS:
            raise _refusal(model, conv, f"it takes the network past {MOST_WEIGHTS:,} weights")
    hidden = zip(matrices[:-1], blocks, matrices[1:], strict=False)
    layers = [
        layer
        for matrix, (conv, after), reader in hidden
        for layer in _with_thresholds(model, matrix, [conv, *after], reader.levels)
    ]
    return Network((*layers, matrices[-1]), _logits(model, matrices[-1], *blocks[-1]))


def _refusal(model: Model, op: Op, reason: str) -> EdgesiftError:
    return EdgesiftError(f"cannot build layer {op.name!r} ({model.describe(op)}) in Verilog: {reason}")


def _matrix(model: Model, conv: Conv, before: Sequence[Op]) -> Matrix:
    source = model.tensors[conv.inputs[0]]
    if conv.is_float or not conv.is_binary:
        raise _refusal(model, conv, f"its weights are not stored as single bits; {_ADVICE}")
    if conv.groups > 1 or conv.areas is not None:
        raise _refusal(model, conv, "each output must read every input channel")
    if max(len(conv.weights), source.shape[2]) > MOST_CHANNELS:
        raise _refusal(model, conv, f"it has over {MOST_CHANNELS:,} channels")
    on_pixels = conv.inputs == (IMAGE,)
    levels = () if on_pixels else _levels(before)
    if not (on_pixels or levels):
        raise _refusal(model, conv, "its input is neither the pixels nor binarized")
    return Matrix(
        name=conv.name,
        kind=model.describe(conv),
        shape=source.shape,
        window=conv.window,
        outputs=len(conv.weights),
        weights=conv.weights > 0,
        levels=levels,
        centre=tuple(conv.zero_points(source).tolist()) if on_pixels else (),
    )


def _levels(ops: Sequence[Op]) -> tuple[int, ...]:
    """Those of the Binarize whose values the ops end in, if they do."""
    for op in reversed(ops):
        if not op.encoding.same_as(ops[-1].encoding) or not isinstance(op, Binarize | MaxPool):
            break
        if isinstance(op, Binarize):
            return op.levels
    return ()


def _with_thresholds(
    model: Model, matrix: Matrix, ops: Sequence[Op], levels: tuple[int, ...]
) -> Sequence[Layer]:
    """Each op only rises or only falls with a channel's total, so the thresholds can go ahead of pooling.

    They are found by bisection through the ops' own arithmetic. Where a pool's input falls, it gets inverted
    codes.
    """
    ends = _values(model, matrix, ops, np.array([[0], [matrix.most]]))
    falling = {name: last < first for name, (first, last) in ends.items()}
    values, falls = signed_sums(levels), falling[ops[-1].name]
    wanted = np.arange(1, len(values))[:, None]
    low = np.zeros((len(wanted), matrix.outputs), np.int64)
    high = low + matrix.most + 1
    while (low < high).any():
        middle = (low + high) // 2
        codes = np.searchsorted(values, _values(model, matrix, ops, middle)[ops[-1].name])
        reached = (np.where(falls, len(wanted) - codes, codes) >= wanted) | (low == high)
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)

    pools = [op for op in ops if isinstance(op, MaxPool)]
    inverted = np.array([np.zeros_like(falls), *(falling[pool.name] for pool in pools), falls])
    flips = [sum(1 << int(index) for index in np.flatnonzero(row)) for row in inverted[1:] ^ inverted[:-1]]
    layers: list[Layer] = [replace(matrix, thresholds=low)]
    layers += [
        Pooling(
            name=pool.name,
            kind=model.describe(pool),
            shape=model.tensors[pool.inputs[0]].shape,
            window=pool.window,
            outputs=matrix.outputs,
        )
        for pool in pools
    ]
    return [replace(layer, bits=len(levels), flips=mask) for layer, mask in zip(layers, flips, strict=True)]


def _values(model: Model, matrix: Matrix, ops: Sequence[Op], totals: Array) -> dict[str, Array]:
    """What each op makes of these totals, without its zero point."""
    assert isinstance(ops[0], Conv)
    value = (matrix.sum_per_total * totals + matrix.least_sums + ops[0].bias).astype(np.float32)
    values = {}
    for op in ops:
        stored = store(op.apply([value], [model.tensors[op.inputs[0]]]), op.encoding)
        values[op.name] = value = stored.astype(np.float32) - op.encoding.zero_points
    return values


def _logits(model: Model, matrix: Matrix, conv: Conv, after: Sequence[Op]) -> Logits:
    for op in (conv, *after):
        if not (isinstance(op, Conv | Affine) and op.encoding.is_plain_float):
            raise _refusal(model, op, "only gains and offsets in float32 may follow the last layer's sums")
    assert conv.weight_scales is not None
    affines = [(op.gain, op.offset) for op in after if isinstance(op, Affine)]
    logits = exact_logits(matrix, conv.bias, [(conv.weight_scales, np.zeros(matrix.outputs)), *affines])
    if not logits.fits:
        reason = f"its gains and offsets are too large, too small or too far apart for {MOST_BITS} bits"
        raise _refusal(model, (conv, *after)[-1], reason)
    return logits
