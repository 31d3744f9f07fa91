"""Nearest-neighbour upsampling, as in a feature pyramid (Lin and others, 2017)."""

from dataclasses import dataclass
from typing import Literal

from edgesift.model.ops.base import BaseOp, only
from edgesift.model.tensor import Shape, Tensor, require


@dataclass(frozen=True, kw_only=True, eq=False)
class Upsample(BaseOp):
    """Each pixel becomes a block of `factors` rows and columns."""

    kind: Literal["upsample"] = "upsample"
    factors: tuple[int, int]

    def output_shape(self, *inputs: Tensor) -> Shape:
        rows, columns, channels = only(inputs).shape
        require(min(self.factors) >= 1, f"the factors must be 1 or more, not {self.factors}")
        return rows * self.factors[0], columns * self.factors[1], channels
