"""Operator fusion: which ops run together in one kernel."""

from collections.abc import Collection

from edgesift.compiler.ir.fused_group import FusedGroup
from edgesift.model import (
    Affine,
    Concat,
    Conv,
    Elementwise,
    LeakyRelu,
    MaxPool,
    Model,
    Op,
    Relu,
    Resize,
    Stage,
)

_MOST_POOLED_PIXELS = 4
_LARGEST_GROUP = 8


def fuse(model: Model, stage: Stage, kept: Collection[str] = ()) -> list[FusedGroup]:
    """The stage's groups in running order. Each runs in its last op's place, when its inputs are ready.

    The tensors in `kept` end their groups, so they reach memory.
    """
    groups: list[FusedGroup] = []
    open_ended: dict[str, FusedGroup] = {}
    for op in stage.ops:
        if isinstance(op, Resize):
            continue  # Made for its readers, like the copy of the image.
        if isinstance(op, Concat):
            parts = op.parts([model.tensors[name] for name in op.inputs])
            groups += [
                FusedGroup((part,), range(first, first + len(part.gain))) for first, part in parts.items()
            ]
            continue
        candidates = [
            open_ended[name]
            for name in op.inputs
            if name in open_ended and _can_follow(model, open_ended[name], op)
        ]
        group = FusedGroup((op,))
        if candidates:
            # Floats take four times the space, so they are the ones to keep out of memory.
            joined = max(candidates, key=lambda group: group.ops[-1].encoding.is_float)
            groups.remove(joined)
            group = FusedGroup((*joined.ops, op))
        groups.append(group)
        if len(model.readers[op.name]) == 1 and op.name not in kept and len(group.ops) < _LARGEST_GROUP:
            open_ended[op.name] = group
    return groups


def _can_follow(model: Model, group: FusedGroup, op: Op) -> bool:
    if isinstance(op, MaxPool):
        # Pooling moves ahead onto the accumulators, so the ops before it must keep the order of values.
        size, shape = op.window.size, model.tensors[group.output].shape
        return (
            isinstance(group.head, Conv)
            and all(map(_keeps_order, group.ops[1:]))
            and op.window.stride == size
            and size[0] * size[1] <= _MOST_POOLED_PIXELS
            and not any(op.window.padding)
            and op.window.positions(shape) == (shape[0] // size[0], shape[1] // size[1])
        )
    return isinstance(op, Elementwise) and model.tensors[op.name].shape == model.tensors[group.output].shape


def _keeps_order(op: Op) -> bool:
    return isinstance(op, Relu | LeakyRelu) or (isinstance(op, Affine) and bool((op.gain >= 0).all()))
