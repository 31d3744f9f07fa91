"""Exact rewrites that leave each convolution followed by its ReLU and then its pooling."""

from dataclasses import replace

from edgesift.model import Affine, Conv, MaxPool, Op, Relu


def folded(ops: list[Op], logits: list[str]) -> tuple[list[Op], list[str]]:
    """Fold batch norms into convolutions. Returns the ops and the names of the logits."""
    position = 0
    while position < len(ops):
        op = ops[position]
        source = next((other for other in ops if other.name == op.inputs[0]), None)
        uses = [*logits, *(name for other in ops for name in other.inputs)]
        merged = _merge(source, op) if source and uses.count(source.name) == 1 else None
        if source is None or merged is None:
            position += 1
            continue
        position = ops.index(source)
        renamed = {op.name: source.name}
        later = [
            replace(other, inputs=tuple(renamed.get(name, name) for name in other.inputs))
            for other in ops[position + 1 :]
            if other is not op
        ]
        ops, logits = [*ops[:position], *merged, *later], [renamed.get(name, name) for name in logits]
    return ops, logits


def _merge(first: Op, second: Op) -> list[Op] | None:
    """Ops that equal the two in turn, of which the last keeps the first one's name."""
    if isinstance(first, Conv) and isinstance(second, Affine):
        weights = first.weights * second.gain[:, None, None, None]
        return [replace(first, weights=weights, bias=first.bias * second.gain + second.offset)]
    keeps_order = isinstance(second, Relu) or (isinstance(second, Affine) and (second.gain >= 0).all())
    if isinstance(first, MaxPool) and keeps_order:
        return [replace(second, inputs=first.inputs), replace(first, inputs=(second.name,))]
    return None
