"""What a model costs: multiply-adds, parameters and bytes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from edgesift.model.model import Model
from edgesift.model.ops import Affine, Conv, Op
from edgesift.model.ops.weight_packing import packed_arrays
from edgesift.model.stage import Speed
from edgesift.model.tensor import Array


def macs(model: Model, ops: Iterable[Op]) -> int:
    """Multiply-adds of the convolutions and dense layers, taps on padding included, as papers count them.

    A pruned layer's zeros and masked areas do not count.
    """
    total = 0
    for op in ops:
        if isinstance(op, Conv):
            rows, columns, _ = model.tensors[op.name].shape
            positions = rows * columns if op.areas is None else op.areas.sum(axis=(1, 2))
            taps = np.count_nonzero(op.weights, axis=(1, 2)) if op.is_sparse else op.weights.size
            total += int(np.sum(positions * taps))
    return total


def work(model: Model, ops: Iterable[Op]) -> float:
    """Multiply-adds, of which one on signs counts a quarter for each level: about what it takes a CPU."""
    return sum(macs(model, [op]) * (len(model.input_levels(op)) / 4 or 1) for op in ops)


def macs_by_exit(model: Model, speed: Speed) -> dict[int, int]:
    """For each stage that may answer at a speed, the multiply-adds spent on an image that stops there."""
    exits = model.exits(speed)
    policies = [model.stages[index].asked_policy for index in exits[:-1]]
    asking = np.cumsum([policy.macs if policy else 0 for policy in (*policies, None)])
    spent = spent_by_exit(model, exits, {op.name: macs(model, [op]) for op in model.ops}) + asking
    return dict(zip(exits, spent.astype(int).tolist(), strict=True))


def spent_by_exit(model: Model, exits: Sequence[int], op_costs: Mapping[str, float]) -> Array:
    """What an image has cost by each of these exits, when all of them are asked. `op_costs` go by name."""
    needed = set(model.ops_for(exits))
    stages = [sum(op_costs.get(op.name, 0) for op in stage.ops if op in needed) for stage in model.stages]
    spent: Array = np.cumsum(stages, dtype=np.float64)[list(exits)]
    return spent


def parameters(ops: Iterable[Op]) -> int:
    """Weights and biases that are not zero."""
    layers = (op for op in ops if isinstance(op, Conv | Affine))
    pairs = ((op.weights, op.bias) if isinstance(op, Conv) else (op.gain, op.offset) for op in layers)
    return sum(int(np.count_nonzero(array)) for pair in pairs for array in pair)


def weight_bytes(ops: Iterable[Op]) -> int:
    """As the file holds them."""
    total = 0
    for op in ops:
        for name, array in vars(op).items():
            if isinstance(array, np.ndarray):
                packed = packed_arrays(array) if isinstance(op, Conv) and name in ("weights", "areas") else {}
                total += sum(part.nbytes for part in packed.values() or [array])
    return total
