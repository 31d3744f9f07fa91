"""Rules for ops that move values without changing them. Keyword arguments are the nodes' attributes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.evaluation import FLOAT_TYPES
from edgesift.exchange.onnx_in.values import PADDING, Builder, View
from edgesift.model import IMAGE, Array, Concat, Upsample
from edgesift.model.tensor import require
from edgesift.model.window import MAX_STEP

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
_SHIFTS = {
    "asymmetric": (0, 0),
    "tf_half_pixel_for_nn": (0.5, 0),
    **dict.fromkeys(("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"), (0.5, -0.5)),
}
"""What a Resize adds to a new pixel's position, before and after dividing it by the factor."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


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


def resize(
    graph: Builder,
    x: View,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str = "nearest",
    axes: Sequence[int] = (0, 1, 2, 3),
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
    # These, and `roi`, concern only the modes that are refused.
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> View:
    require(mode == "nearest", f"mode={mode!r} is not supported")
    require(keep_aspect_ratio_policy == "stretch", "keep_aspect_ratio_policy must be 'stretch'")
    tensor, _ = graph.unpadded(graph.materialised(x))
    factors, chosen = np.ones(4), list(axes)
    factors[chosen] = scales if sizes is None or not sizes.size else sizes / np.array(x.cells.shape)[chosen]
    _, depth, down, across = factors.tolist()
    require(
        depth == 1 and all(1 <= factor <= MAX_STEP and factor.is_integer() for factor in (down, across)),
        f"it must enlarge the height and width by whole factors, not {factors[1:].tolist()}",
    )
    shifts, rounded = _SHIFTS.get(coordinate_transformation_mode), _ROUNDINGS.get(nearest_mode)
    if not (shifts and rounded) or any(
        rounded((np.arange(factor) + shifts[0]) / factor + shifts[1]).any() for factor in (down, across)
    ):
        raise ModelError(
            f"{coordinate_transformation_mode} with {nearest_mode} does not just repeat each pixel"
        )
    return graph.maps(graph.add(Upsample, tensor, factors=(int(down), int(across))))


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
