"""Area-averaging resize: the smaller or mirrored image that a cascade's member reads."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesift.model.ops.base import IMAGE, BaseOp, only
from edgesift.model.tensor import PIXELS, Array, Encoding, Shape, Tensor, require


@dataclass(frozen=True, kw_only=True, eq=False)
class Resize(BaseOp):
    """Each new pixel is the mean of the area of the image that it covers: an exact sum, times `share`."""

    kind: Literal["resize"] = "resize"
    encoding: Encoding = PIXELS
    size: tuple[int, int]
    mirror: bool = False

    def overlaps(self, source: Shape, axis: int) -> Array:
        """(new, old) pixels along an axis: how far each pair overlaps, in whole units."""
        old, new = source[axis], self.size[axis]
        olds, news = np.arange(old + 1) * new, np.arange(new + 1)[:, None] * old
        overlap = np.minimum(olds[1:], news[1:]) - np.maximum(olds[:-1], news[:-1])
        whole: Array = np.maximum(overlap, 0) // math.gcd(old, new)
        return whole[::-1].copy() if self.mirror and axis == 1 else whole

    def share(self, source: Shape) -> np.float32:
        return np.float32(1 / math.prod(source[k] // math.gcd(source[k], self.size[k]) for k in (0, 1)))

    def output_shape(self, *inputs: Tensor) -> Shape:
        height, width, channels = only(inputs).shape
        require(self.inputs == (IMAGE,), "only the image can be resized")
        require(self.encoding.same_as(PIXELS), "a resized image must stay in pixels")
        require(
            1 <= self.size[0] <= height and 1 <= self.size[1] <= width,
            f"the new size must be from 1 pixel up to the image's {(height, width)}, not {self.size}",
        )
        return (*self.size, channels)
