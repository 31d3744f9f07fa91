"""Which ops run together in one kernel."""

from dataclasses import dataclass

from edgesift.model import Affine, Concat, Conv, Elementwise, MaxPool, Model, Op, Relu, Resize, Stage

_MOST_POOLED_PIXELS = 4
_LONGEST_CHAIN = 8


@dataclass(frozen=True)
class Chain:
    """Ops of which each feeds only the next, so that their values never leave the registers."""

    ops: tuple[Op, ...]
    channels: range | None = None
    """For a part of a concatenation, the channels of the output that it writes."""

    @property
    def head(self) -> Op:
        return self.ops[0]

    @property
    def output(self) -> str:
        return self.ops[-1].name

    @property
    def inputs(self) -> list[str]:
        """The tensors that it reads, the head's first."""
        inner = {op.name for op in self.ops}
        return [name for op in self.ops for name in op.inputs if name not in inner]

    @property
    def pooling(self) -> tuple[int, int]:
        """The rows and columns of the head's accumulators that one output pixel is the largest of."""
        return next((op.window.size for op in self.ops[1:] if isinstance(op, MaxPool)), (1, 1))


def fuse(model: Model, stage: Stage) -> list[Chain]:
    """The stage's chains in running order. Each runs in its last op's place, when its inputs are ready."""
    chains: list[Chain] = []
    open_ended: dict[str, Chain] = {}
    for op in stage.ops:
        if isinstance(op, Resize):
            continue  # Made for its readers, like the copy of the image.
        if isinstance(op, Concat):
            parts = op.parts([model.tensors[name] for name in op.inputs])
            chains += [Chain((part,), range(first, first + len(part.gain))) for first, part in parts.items()]
            continue
        candidates = [
            open_ended[name]
            for name in op.inputs
            if name in open_ended and _can_follow(model, open_ended[name], op)
        ]
        chain = Chain((op,))
        if candidates:
            # Floats take four times the room, so they are the ones to keep out of memory.
            joined = max(candidates, key=lambda chain: chain.ops[-1].encoding.is_float)
            chains.remove(joined)
            chain = Chain((*joined.ops, op))
        chains.append(chain)
        if len(model.readers[op.name]) == 1 and len(chain.ops) < _LONGEST_CHAIN:
            open_ended[op.name] = chain
    return chains


def _can_follow(model: Model, chain: Chain, op: Op) -> bool:
    if isinstance(op, MaxPool):
        # Pooling moves ahead onto the accumulators, so the ops before it must keep the order of values.
        size, shape = op.window.size, model.tensors[chain.output].shape
        return (
            isinstance(chain.head, Conv)
            and all(map(_keeps_order, chain.ops[1:]))
            and op.window.stride == size
            and size[0] * size[1] <= _MOST_POOLED_PIXELS
            and not any(op.window.padding)
            and op.window.positions(shape) == (shape[0] // size[0], shape[1] // size[1])
        )
    return isinstance(op, Elementwise) and model.tensors[op.name].shape == model.tensors[chain.output].shape


def _keeps_order(op: Op) -> bool:
    return isinstance(op, Relu) or (isinstance(op, Affine) and bool((op.gain >= 0).all()))
