"""ONNX values as views of the model's tensors.

A view records where each of its elements lies in an (H, W, C) tensor. Transposes, reshapes, slices and
padding only rearrange that record, and each layer then checks that it gets the arrangement it needs. So no
rule guesses at a layout.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgesift.model import FLOAT, IMAGE, Affine, Array, Conv, Op, Shape, Tensor
from edgesift.model.tensor import PIXELS, require

PADDING = -1


@dataclass(frozen=True, eq=False)
class View:
    """Stands for tensor.ravel()[cells] × gain + offset, with `fill` where a cell is PADDING."""

    tensor: str
    cells: Array
    gain: Array | float = 1.0
    offset: Array | float = 0.0
    fill: float | None = None
    whole: bool = False
    """Known to be the whole tensor, unscaled, with its channels in order."""

    def arrays(self) -> list[Array]:
        return [np.broadcast_to(each, self.cells.shape) for each in (self.cells, self.gain, self.offset)]


def cells_of(shape: Shape) -> Array:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def as_maps(shape: Shape) -> Array:
    """The cells of a tensor as (1, C, H, W)."""
    return cells_of(shape).transpose(2, 0, 1)[None]


class Builder:
    """The ops so far."""

    def __init__(self, image: Shape) -> None:
        self.ops: dict[str, Op] = {}
        self.shapes = {IMAGE: image}
        self.label = ""
        """What to call the next ops."""

    def add(self, kind: type[Op], *inputs: str, **settings: Any) -> str:
        name = self.label
        while name in self.shapes:
            name += f"/{kind.__name__.lower()}{len(self.ops)}"
        op = kind(name=name, inputs=inputs, **settings)
        sources = (Tensor(self.shapes[each], PIXELS if each == IMAGE else FLOAT) for each in inputs)
        self.shapes[name], self.ops[name] = op.output_shape(*sources), op
        return name

    def maps(self, tensor: str) -> View:
        return View(tensor, as_maps(self.shapes[tensor]), whole=True)

    def affine(self, tensor: str, gain: Array | float, offset: Array | float) -> str:
        gains, offsets = (np.full(self.shapes[tensor][2], each, np.float32) for each in (gain, offset))
        if tensor != IMAGE and (gains == 1).all() and not offsets.any():
            return tensor
        return self.add(Affine, tensor, gain=gains, offset=offsets)

    def scaled(self, view: View, gain: Array | float, offset: Array | float) -> View:
        """On the image, scalings gather into one normalisation, even if they treat its channels apart."""
        require(view.fill is None, "padding must lead straight into a convolution or pooling")
        shape = np.broadcast_shapes(view.cells.shape, np.shape(gain), np.shape(offset))
        scaled = View(
            view.tensor, np.broadcast_to(view.cells, shape), view.gain * gain, view.offset * gain + offset
        )
        return scaled if view.tensor == IMAGE else self.materialised(scaled)

    def materialised(self, view: View) -> View:
        """The same values as a whole tensor, after ops for any scaling or choice of channels."""
        if view.whole:
            return view
        require(view.fill is None, "padding must lead straight into a convolution or pooling")
        rows, columns, channels = self.shapes[view.tensor]
        pixels, count = rows * columns, view.cells.size
        require(count and count % pixels == 0, "its input leaves out a part of the picture")
        order = np.argsort(view.cells.ravel() // channels, kind="stable")
        cells, gain, offset = (each.ravel()[order].reshape(pixels, -1) for each in view.arrays())
        picks = cells - channels * np.arange(pixels)[:, None]
        require((picks == cells[0] % channels).all(), "its input leaves out or repeats a part of the picture")
        require(np.isfinite(gain).all() and np.isfinite(offset).all(), "its constants must be finite")
        require(
            (gain == gain[0]).all() and (offset == offset[0]).all(), "a constant may vary only by channel"
        )
        places = np.empty(count, np.int32)
        places[order] = np.arange(count)
        tensor = self._picked(view.tensor, picks[0], gain[0], offset[0])
        return View(tensor, places.reshape(view.cells.shape), whole=True)

    def _picked(self, tensor: str, picks: Array, gain: Array, offset: Array) -> str:
        channels = np.arange(self.shapes[tensor][2])
        if np.array_equal(np.sort(picks), channels):
            # Scale first, so that the new order can fold into the next convolution.
            back = np.argsort(picks)
            tensor = self.affine(tensor, gain[back], offset[back])
            return tensor if np.array_equal(picks, channels) else self._select(tensor, picks)
        return self.affine(self._select(self.affine(tensor, 1, 0), picks), gain, offset)

    def _select(self, tensor: str, picks: Array) -> str:
        weights = (picks[:, None, None, None] == np.arange(self.shapes[tensor][2])).astype(np.float32)
        return self.add(Conv, tensor, weights=weights, bias=np.zeros(len(picks), np.float32))

    def unpadded(self, view: View) -> tuple[str, list[int]]:
        """For (1, C, H, W) maps: their tensor, and the (top, left, bottom, right) of any padding."""
        require(view.cells.ndim == 4, f"its input must be (N, C, H, W), not of {view.cells.ndim} axes")
        border = [0, 0, 0, 0]
        if view.fill is not None:
            inside = (view.cells != PADDING).any(axis=(0, 1))
            rows, columns = inside.any(axis=1), inside.any(axis=0)
            top, left, bottom, right = border = [
                int(x.argmax()) for x in (rows, columns, rows[::-1], columns[::-1])
            ]
            cells = view.cells[:, :, top : len(rows) - bottom, left : len(columns) - right]
            require((cells != PADDING).all(), "only the height and width may be padded")
            view = replace(view, cells=cells, fill=None)
        view = self.materialised(view)
        require(
            np.array_equal(view.cells, as_maps(self.shapes[view.tensor])),
            "its input has been rearranged, so that its axes are not the channels, height and width",
        )
        return view.tensor, border
