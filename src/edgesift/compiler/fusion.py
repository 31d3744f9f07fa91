"""Which ops run together in one kernel."""

from dataclasses import dataclass

from edgesift.model import Conv, Elementwise, MaxPool, Model, Op, Relu, Stage

_MOST_POOLED_PIXELS = 4
_LONGEST_CHAIN = 8


@dataclass(frozen=True)
class Chain:
    """Ops of which each feeds only the next, so that their values never leave the registers."""

    ops: tuple[Op, ...]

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
    """The stage's chains in running order. Each runs in its last op's place, when all of its inputs are ready."""
    chains: dict[str, Chain] = {}
    for op in stage.ops:
        candidates = [
            name
            for name in op.inputs
            if name in chains and len(model.readers[name]) == 1 and _can_follow(op, chains[name])
        ]
        # Floats take four times the room, so they are the ones to keep out of memory.
        joined = max(candidates, key=lambda name: model.tensors[name].encoding.is_float, default=None)
        chains[op.name] = Chain((*chains.pop(joined).ops, op) if joined is not None else (op,))
    return list(chains.values())


def _can_follow(op: Op, chain: Chain) -> bool:
    if len(chain.ops) == _LONGEST_CHAIN:
        return False
    if isinstance(op, MaxPool):
        # Pooling moves ahead of the ops before it, onto the accumulators, so those ops must keep the order of values.
        size = op.window.size
        return (
            isinstance(chain.head, Conv)
            and all(isinstance(earlier, Relu) for earlier in chain.ops[1:])
            and op.window.stride == size
            and not any(op.window.padding)
            and size[0] * size[1] <= _MOST_POOLED_PIXELS
        )
    return isinstance(op, Elementwise)
