"""Permutes the neurons of pruned dense layers, so that a vector's lanes read inputs that lie together.

A shuffled step serves only the lanes that have a weight among its 16 inputs. No answer changes.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesift.model import Array, Conv, Model, Op, Relu

_RADIUS = 8
_PENALTY = 3
"""For an input that a neuron adds to its vector's, against the gain for one that it shares."""
_MOST_WORK = 2**28


def permute_channels(model: Model, lanes: int) -> Model:
    ops: dict[str, Op] = {op.name: op for op in model.ops}
    for name in ops:
        layer, chain = ops[name], [name]
        while len(readers := model.readers[chain[-1]]) == 1 and isinstance(readers[0], Relu):
            chain.append(readers[0].name)
        following = ops[readers[0].name] if len(readers) == 1 else None
        if (
            isinstance(layer, Conv)
            and isinstance(following, Conv)
            and not layer.is_float
            and all(model.is_dense(each) and each.is_sparse for each in (layer, following))
            and len(layer.weights) * layer.weights.size <= _MOST_WORK
            and not any(stage.logits in chain for stage in model.stages)
        ):
            order = _order(layer.weights.reshape(len(layer.weights), -1) != 0, lanes)
            ops[name] = layer.with_outputs(order)
            for each in chain:
                ops[each] = replace(ops[each], encoding=ops[each].encoding.part(order))
            ops[following.name] = replace(following, weights=following.weights[..., order])
    if all(ops[op.name] is op for op in model.ops):
        return model
    return model.rewritten(lambda op: [ops[op.name]])


def _order(live: Array, lanes: int) -> Array:
    """Each vector starts with the neuron left that reads the most, and takes those that fit it best."""
    spread = np.pad(live, ((0, 0), (_RADIUS, _RADIUS)))
    near = np.any(sliding_window_view(spread, 2 * _RADIUS + 1, axis=1), axis=2).astype(np.float32)
    order: list[int] = []
    for place in range(len(live)):
        covered = near[order[place - place % lanes :]].any(axis=0)
        fit = near @ np.where(covered, 1, -_PENALTY).astype(np.float32) if place % lanes else near.sum(axis=1)
        fit[order] = -np.inf
        order.append(int(fit.argmax()))
    return np.array(order)
