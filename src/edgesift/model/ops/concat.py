"""Concatenation along the channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgesift.model.ops.base import BaseOp
from edgesift.model.ops.elementwise import Affine
from edgesift.model.tensor import Shape, Tensor, require

MAX_PARTS = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class Concat(BaseOp):
    kind: Literal["concat"] = "concat"

    def parts(self, sources: Sequence[Tensor]) -> dict[int, Affine]:
        """By its first channel in the output, an op that copies each input."""
        parts, first = {}, 0
        for name, source in zip(self.inputs, sources, strict=True):
            count = source.shape[2]
            parts[first] = Affine(
                name=self.name,
                inputs=(name,),
                encoding=self.encoding.part(slice(first, first + count)),
                gain=np.ones(count, np.float32),
                offset=np.zeros(count, np.float32),
            )
            first += count
        return parts

    def output_shape(self, *inputs: Tensor) -> Shape:
        require(1 <= len(inputs) <= MAX_PARTS, f"needs 1 to {MAX_PARTS} inputs, not {len(inputs)}")
        sizes = {tensor.shape[:2] for tensor in inputs}
        require(len(sizes) == 1, f"needs inputs of one height and width, not {sorted(sizes)}")
        return (*sizes.pop(), sum(tensor.shape[2] for tensor in inputs))
