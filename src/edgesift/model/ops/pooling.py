"""Pooling. A window that covers the input makes it global."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesift.model.ops.base import BaseOp, only
from edgesift.model.tensor import Array, Shape, Tensor
from edgesift.model.window import Window


@dataclass(frozen=True, kw_only=True, eq=False)
class _Pool(BaseOp):
    window: Window

    def output_shape(self, *inputs: Tensor) -> Shape:
        source = only(inputs)
        return (*self.window.positions(source.shape), source.shape[2])


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxPool(_Pool):
    """The largest value in each window. Padding never wins."""

    kind: Literal["max_pool"] = "max_pool"


@dataclass(frozen=True, kw_only=True, eq=False)
class AveragePool(_Pool):
    """The mean of each window, with padding counted as zeros or left out."""

    kind: Literal["average_pool"] = "average_pool"
    count_padding: bool = True

    def shares(self, source: Shape) -> Array:
        """For each output position, the float32 factor from a window's sum to its mean."""
        shares: Array = (1 / self.window.areas(source, self.count_padding)).astype(np.float32)
        return shares
