"""Rules for ops that move values without changing them. Keyword arguments are the nodes' attributes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from edgesift.exchange.onnx_in.evaluation import FLOAT_TYPES
from edgesift.exchange.onnx_in.values import PADDING, Builder, View
from edgesift.model import IMAGE, Array, Concat
from edgesift.model.tensor import require

REARRANGEMENTS = (
    "Transpose",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Gather",
    "Slice",
    "Split",
    "Tile",
    "Expand",
)


def rearranged(x: View, move: Callable[[Array], list[Array]]) -> list[View]:
    """ONNX's own code moves the cells as it would the values, so it honours every attribute."""
    if x.tensor != IMAGE:
        return [View(x.tensor, cells, fill=x.fill) for cells in move(x.cells)]
    return [
        View(IMAGE, cells, gain, offset) for cells, gain, offset in zip(*map(move, x.arrays()), strict=True)
    ]


def identity(graph: Builder, x: View) -> View:
    return x


def cast(graph: Builder, x: View, *, to: int, saturate: int = 1, round_mode: str = "up") -> View:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    require(to in FLOAT_TYPES, f"a cast to {TensorProto.DataType.Name(to)} is not supported")
    return x


def dropout(
    graph: Builder,
    x: View,
    share: Array | None = None,
    training: Array | None = None,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> View:
    require(not training, "it is in training mode: export the network in evaluation mode")
    return x


def pad(
    graph: Builder,
    x: View,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> View:
    if not pads.any():
        return x
    require(mode == "constant", f"mode={mode!r} is not supported")
    require(pads.min() >= 0, "negative pads are not supported")
    x = graph.materialised(x)
    widths = np.zeros((x.cells.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    fill = 0.0 if value is None or not value.size else value.item()
    return View(x.tensor, np.pad(x.cells, widths, constant_values=PADDING), fill=fill)


def concat(graph: Builder, *parts: View, axis: int) -> View:
    if all(part.tensor == IMAGE for part in parts):
        arrays = zip(*(part.arrays() for part in parts), strict=True)
        cells, gain, offset = (np.concatenate(each, axis) for each in arrays)
        return View(IMAGE, cells, gain, offset)
    views = [graph.materialised(part) for part in parts]
    if len(views) == 1:
        return views[0]
    tensor = graph.add(Concat, *(view.tensor for view in views))
    pieces, first, total = [], 0, graph.shapes[tensor][2]
    for view in views:
        channels = graph.shapes[view.tensor][2]
        pieces.append(view.cells // channels * total + view.cells % channels + first)
        first += channels
    # Along any axis but the channels, the cells come out in an order that no convolution accepts.
    return replace(views[0], tensor=tensor, cells=np.concatenate(pieces, axis))
