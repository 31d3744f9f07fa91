"""Where a stage looked: the strongest cell in a dense head's map of scores for each class."""

from dataclasses import dataclass

import numpy as np

from edgesift.model.model import Model, needed_for
from edgesift.model.ops import AveragePool, Elementwise, MaxPool, Pool, Resize
from edgesift.model.tensor import Array
from edgesift.preprocessing import Box

NO_CELL = -1


@dataclass(frozen=True, eq=False)
class ClassMap:
    """The tensor that a global max pool turns into logits. Its cells are numbered row by row."""

    tensor: str
    rows: Array
    """(rows, 2): the top and bottom of each, in shares of the model's input."""
    columns: Array
    """(columns, 2): the left and right of each."""

    def box(self, cell: int) -> Box:
        row, column = divmod(cell, len(self.columns))
        (top, bottom), (left, right) = self.rows[row].tolist(), self.columns[column].tolist()
        return left, top, right, bottom


def class_maps(model: Model) -> list[ClassMap | None]:
    """Each stage's, or None for a pooled head. An ensemble takes that of its latest member that has one."""
    return [_class_map(model, stage.logits) for stage in model.stages]


def strongest_cells(model: Model, scores: Array) -> Array:
    """For one image's map (rows, columns, classes), each class's first highest cell. A NaN never wins."""
    by_cell = np.fmax(scores, -np.inf).reshape(-1, len(model.classes))
    cells: Array = by_cell.argmax(axis=0).astype(np.int32)
    if model.background_index is not None:
        cells[model.background_index] = NO_CELL
    return cells


def _class_map(model: Model, logits: str) -> ClassMap | None:
    same_classes = {logits}
    for op in reversed(model.ops):
        if op.name in same_classes and isinstance(op, Elementwise | Pool):
            shape = model.tensors[op.inputs[0]].shape
            if shape[:2] == (1, 1):
                same_classes.update(op.inputs)
            elif isinstance(op, MaxPool) and op.window.covers(shape):
                name = op.inputs[0]
                return ClassMap(name, _spans(model, name, 0), _spans(model, name, 1))
    return None


def _spans(model: Model, tensor: str, axis: int) -> Array:
    """Scores tile the input evenly, and a cell that is a local average of them covers its whole window."""
    ops = needed_for(model.ops, [tensor])
    first = last = np.arange(model.tensors[tensor].shape[axis])
    for op in reversed(ops):
        if op.name == tensor and isinstance(op, Elementwise | AveragePool):
            # Of two inputs, one may be a single value for each channel.
            tensor = max(op.inputs, key=lambda name: model.tensors[name].shape)
            if isinstance(op, AveragePool):
                size, stride, padding = op.window.size[axis], op.window.stride[axis], op.window.padding[axis]
                first, last = np.clip(
                    [first * stride - padding, last * stride - padding + size - 1],
                    0,
                    model.tensors[tensor].shape[axis] - 1,
                )
    spans: Array = np.column_stack([first, last + 1]) / model.tensors[tensor].shape[axis]
    is_mirrored = axis == 1 and any(isinstance(op, Resize) and op.mirror for op in ops)
    return 1 - spans[:, ::-1] if is_mirrored else spans
