"""Networks of random weights, with layers of every kind and many shapes, to time a device on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edgesift.model import IMAGE, Model, Op, Stage, Tensor, Window, ops
from edgesift.model.quantize import quantize
from edgesift.model.tensor import PIXELS
from edgesift.preprocessing import Preprocessing

_SHAPES = (28, 1, 16), (32, 3, 32), (24, 3, 56), (64, 3, 24), (96, 3, 16)
"""The image's side and channels, and the first layer's width."""
_CLASSES = 10


def synthetic_models() -> Iterator[Model]:
    for index, (side, channels, width) in enumerate(_SHAPES):
        for kind in ("plain", "separable", "float", "binary", "sparse")[: 5 if index < 3 else 2]:
            model = _Network(Preprocessing(side, side, 1 if channels == 1 else 3), kind).model(width)
            pixels = np.random.default_rng(0).integers(256, size=(2, side, side, channels), dtype=np.uint8)
            yield model if kind == "float" else quantize(model, pixels)


class _Network:
    """Each new op reads the one before it."""

    def __init__(self, preprocessing: Preprocessing, kind: str) -> None:
        self._preprocessing, self._kind, self._random = preprocessing, kind, np.random.default_rng(0)
        self._ops: list[Op] = []
        self._last, self._shape = IMAGE, preprocessing.shape

    def model(self, width: int) -> Model:
        side, _, channels = self._shape
        if self._kind == "separable":
            self._add(ops.Resize, size=(side * 3 // 4,) * 2)
        self._add(ops.Affine, gain=np.full(channels, 1 / 64, "f4"), offset=np.full(channels, -2, "f4"))
        self._layer(width, 3, stride=1 + (side > 32))
        while self._shape[0] >= 4:
            self._group(width)
            width = min(2 * width, 192)
        self._add(ops.MaxPool if self._kind == "plain" else ops.AveragePool, window=Window(self._shape[:2]))
        self._layer(4 * width, 1)
        self._conv(_CLASSES, 1)
        return Model(self._preprocessing, tuple(map(str, range(_CLASSES))), (Stage(tuple(self._ops)),))

    def _group(self, width: int) -> None:
        if self._kind in ("separable", "float"):
            self._layer(self._shape[2], 3, stride=2, groups=self._shape[2])
            self._layer(width, 1)
            shortcut = self._last
            self._layer(3 * width, 1)
            self._layer(3 * width, 5, groups=3 * width)
            self._conv(width, 1)
            self._add(ops.Add, shortcut)
            self._layer(width, 3)
        else:
            self._layer(width, 3)
            self._conv(width, 3)
            self._add(ops.MaxPool, window=Window((2, 2), (2, 2)))
            self._activate()

    def _layer(self, outputs: int, size: int, **settings: int) -> None:
        self._conv(outputs, size, **settings)
        self._activate()

    def _activate(self) -> None:
        if self._kind == "binary":
            self._add(ops.Binarize, levels=(1,), step=1.0, thresholds=np.zeros((1, self._shape[2]), "f4"))
        else:
            self._add(ops.Relu)

    def _conv(self, outputs: int, size: int, stride: int = 1, groups: int = 1) -> None:
        weights = self._random.normal(size=(outputs, size, size, self._shape[2] // groups))
        if self._kind == "binary":
            weights = np.sign(weights)
        else:
            weights *= (self._kind != "sparse" or abs(weights) > 2) / weights[0].size ** 0.5
        geometry = {"stride": (stride,) * 2, "padding": (size // 2,) * 4, "groups": groups}
        self._add(ops.Conv, weights=weights.astype("f4"), bias=np.zeros(outputs, "f4"), **geometry)

    def _add(self, kind: type[Op], *others: str, **settings: Any) -> None:
        op = kind(name=f"layer {len(self._ops)}", inputs=(self._last, *others), **settings)
        source = Tensor(
            self._shape, self._ops[-1].encoding if self._ops else PIXELS, is_picture=not self._ops
        )
        self._last, self._shape = op.name, op.output_shape(*[source] * len(op.inputs))
        self._ops.append(op)
