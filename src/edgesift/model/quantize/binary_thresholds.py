"""Folds the batch norms and ReLUs before a Binarize into integer thresholds on a layer's sums, as in FINN."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgesift.model.model import Model
from edgesift.model.ops import Affine, Binarize, Conv, MaxPool, Op, Relu
from edgesift.model.tensor import Array

_FLOAT32_NOISE = 2.0**-21
"""A threshold this near a whole number is that number, so that a value exactly on it gives +1."""


def with_integer_thresholds(model: Model) -> Model:
    """For a quantised model, in which the tensors on the way to a Binarize are plain floats."""
    replacements: dict[Op, list[Op]] = {}
    for stage in model.stages:
        private = {op.name: op for op in stage.ops if len(model.readers[op.name]) == 1}
        for binarize in stage.ops:
            if not isinstance(binarize, Binarize):
                continue
            between: list[Affine | Relu | MaxPool] = []
            source = private.get(binarize.inputs[0])
            while isinstance(source, Affine | Relu) or (
                isinstance(source, MaxPool) and not any(isinstance(op, MaxPool) for op in between)
            ):
                between.append(source)
                source = private.get(source.inputs[0])
            if isinstance(source, Conv) and not source.is_float:
                replacements |= {op: [] for op in (source, *between)}
                replacements[binarize] = _folded(source, between, binarize)
    return model.rewritten(lambda op: replacements.get(op, [op]))


def _folded(conv: Conv, between: Sequence[Affine | Relu | MaxPool], binarize: Binarize) -> list[Op]:
    """Going back from the Binarize, the comparisons stay `outer × pool(inner × x) ≥ thresholds`.

    A negative gain ahead of the pooling flips the weights' signs. One after it must stay, as a negation.
    """
    thresholds, pool = binarize.thresholds.astype(np.float64), None
    inner = outer = np.ones(len(conv.weights), np.int8)
    for op in between:
        if isinstance(op, MaxPool):
            pool, outer, inner = op, inner, outer
        elif isinstance(op, Relu):
            end = np.where(outer * inner > 0, 1.0, -1.0) * (op.ceiling or np.inf)
            thresholds = np.where(thresholds > np.maximum(end, 0), np.inf, thresholds)
            thresholds = np.where(thresholds <= np.minimum(end, 0), -np.inf, thresholds)
        else:
            margins = thresholds - outer * inner * op.offset
            constant = np.where(margins > 0, np.inf, -np.inf)
            thresholds = np.divide(margins, np.abs(op.gain), out=constant, where=op.gain != 0)
            inner = np.where(op.gain < 0, -inner, inner)
    in_sums = thresholds / np.asarray(conv.weight_scales) - outer * inner * conv.bias
    ops: list[Op] = [
        replace(
            conv,
            weights=conv.weights * inner[:, None, None, None],
            bias=np.zeros_like(conv.bias),
            weight_scales=np.ones(len(inner), np.float32),
        )
    ]
    if pool:
        ops.append(replace(pool, inputs=(conv.name,)))
    if (outer < 0).any():
        gain, name = outer.astype(np.float32), f"{binarize.name}.negated"
        ops.append(Affine(name=name, inputs=(ops[-1].name,), gain=gain, offset=np.zeros_like(gain)))
    whole = _whole(in_sums, conv.accumulator_bound())
    return [*ops, replace(binarize, inputs=(ops[-1].name,), thresholds=whole)]


def _whole(thresholds: Array, bound: Array) -> Array:
    within = thresholds.clip(-bound, bound + 1)
    nearest = np.rint(within)
    whole: Array = np.where(
        np.abs(within - nearest) <= _FLOAT32_NOISE * np.abs(within), nearest, np.ceil(within)
    )
    return whole.astype(np.int16 if np.abs(whole).max() < 2**15 else np.int32)
