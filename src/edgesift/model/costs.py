"""What a model costs: multiply-adds, parameters and bytes."""

from collections.abc import Iterable

import numpy as np

from edgesift.model.model import Model
from edgesift.model.ops import Affine, Conv, Op
from edgesift.model.stage import Speed
from edgesift.model.tensor import Array


def macs(model: Model, ops: Iterable[Op]) -> int:
    """Multiply-adds of the convolutions and dense layers, taps on padding included, as papers count them."""
    total = 0
    for op in ops:
        if isinstance(op, Conv):
            rows, columns, _ = model.tensors[op.name].shape
            total += rows * columns * op.weights.size
    return total


def macs_by_exit(model: Model, speed: Speed) -> dict[int, int]:
    """For each stage that may answer at a speed, the multiply-adds spent on an image that stops there."""
    exits = model.exits(speed)
    needed = model.ops_for(exits)
    spent = np.cumsum([macs(model, (op for op in stage.ops if op in needed)) for stage in model.stages])
    return {index: int(spent[index]) for index in exits}


def parameters(ops: Iterable[Op]) -> int:
    """Weights and biases that are not zero."""
    return sum(int(np.count_nonzero(array)) for op in ops for array in _learned(op))


def weight_bytes(ops: Iterable[Op]) -> int:
    return sum(array.nbytes for op in ops for array in vars(op).values() if isinstance(array, np.ndarray))


def _learned(op: Op) -> tuple[Array, ...]:
    match op:
        case Conv():
            return op.weights, op.bias
        case Affine():
            return op.gain, op.offset
        case _:
            return ()
