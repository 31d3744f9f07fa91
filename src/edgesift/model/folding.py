"""Batch-norm folding and other exact rewrites, which leave convolution, ReLU and pooling in that order."""

from collections import Counter
from dataclasses import replace

import numpy as np

from edgesift.model.ops import IMAGE, Affine, Binarize, Conv, MaxPool, Op, Relu


def folded(ops: list[Op], logits: list[str]) -> tuple[list[Op], list[str]]:
    """Fold batch norms and other scalings of float ops into convolutions. Returns ops and logits' names."""
    uses = Counter([*logits, *(name for op in ops for name in op.inputs)])
    kept: dict[str, Op] = {}

    def add(op: Op) -> str:
        """Returns the name of the tensor that now holds the op's output."""
        source = kept.get(op.inputs[0])
        merged = _merge(source, op) if source and uses[source.name] == 1 else None
        if source is None or merged is None:
            kept[op.name] = op
            return op.name
        del kept[source.name]
        name, readers = source.inputs[0], uses[op.name]
        if not merged:
            uses[name] += readers - 1
        for step in merged:
            uses[step.name] = readers if step is merged[-1] else 1
            name = add(replace(step, inputs=(name,)))
        return name

    names = {IMAGE: IMAGE}
    for op in ops:
        names[op.name] = add(replace(op, inputs=tuple(names[name] for name in op.inputs)))
    return list(kept.values()), [names[name] for name in logits]


def _merge(first: Op, second: Op) -> list[Op] | None:
    """A chain of ops that equals the two in turn. The image's normalisation stays, for the quantiser."""
    on_image = first.inputs == (IMAGE,)
    match first, second:
        # Binary weights must stay ±1.
        case Conv(), Affine() if not first.is_binary:
            weights = first.weights * second.gain[:, None, None, None]
            return [replace(first, weights=weights, bias=first.bias * second.gain + second.offset)]
        case Affine(), Affine():
            gain, offset = first.gain * second.gain, first.offset * second.gain + second.offset
            cancels = np.abs(gain - 1).max() <= np.finfo(np.float32).eps and not offset.any()
            return [] if cancels and not on_image else [replace(first, gain=gain, offset=offset)]
        # Padding and masked areas stay zero, so they would miss an offset.
        case Affine(), Conv() if not (
            on_image or second.is_binary or (_has_gaps(second) and first.offset.any())
        ):
            shift = (second.weights * second.per_weight(first.offset)).sum(axis=(1, 2, 3))
            weights = second.weights * second.per_weight(first.gain)
            return [replace(second, weights=weights, bias=second.bias + shift)]
        case Conv(), Conv() if second.groups == 1 and second.areas is None and _only_reorders(first):
            return [replace(second, weights=second.weights[..., first.weights[:, 0, 0].argmax(axis=0)])]
        case (MaxPool(), Relu()) | (Binarize(), MaxPool()):
            return [second, first]
        case MaxPool(), Affine() if (second.gain >= 0).all():
            return [second, first]
    return None


def _has_gaps(conv: Conv) -> bool:
    return any(conv.padding) or conv.areas is not None


def _only_reorders(conv: Conv) -> bool:
    """Whether the layer changes nothing but the order of the channels, as from RGB to BGR."""
    count = len(conv.weights)
    if conv.weights.shape != (count, 1, 1, count) or conv.stride != (1, 1) or conv.groups > 1:
        return False
    matrix = conv.weights[:, 0, 0]
    return (
        conv.areas is None
        and not conv.bias.any()
        and np.array_equal(matrix[matrix.argmax(axis=0)], np.eye(count))
    )
