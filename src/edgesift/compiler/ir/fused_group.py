"""The unit that one kernel computes."""

from dataclasses import dataclass

from edgesift.model import MaxPool, Op


@dataclass(frozen=True)
class FusedGroup:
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
