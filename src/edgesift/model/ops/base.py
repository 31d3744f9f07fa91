"""What all ops share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from edgesift.model.tensor import FLOAT, Array, Encoding, Shape, Tensor, require

IMAGE = "image"
"""The name of the model's uint8 input."""


class Values(Protocol):
    """float32 values: an array in the interpreter, a traced expression in the compiler."""

    def __add__(self, other: Any, /) -> Self: ...
    def __mul__(self, other: Any, /) -> Self: ...
    def __truediv__(self, other: Any, /) -> Self: ...
    def __ge__(self, other: Any, /) -> Any: ...
    def clip(self, low: Any, high: Any, /) -> Self: ...


V = TypeVar("V", bound=Values)


@dataclass(frozen=True, kw_only=True, eq=False)
class BaseOp(ABC):
    name: str
    """Also the name of the tensor that the op writes."""
    inputs: tuple[str, ...]
    encoding: Encoding = FLOAT

    @abstractmethod
    def output_shape(self, *inputs: Tensor) -> Shape:
        """The output's shape. Raises ModelError if the op cannot run on these inputs."""

    def apply(self, values: Sequence[V], sources: Sequence[Tensor]) -> V:
        """The output in its encoding's units, from inputs with their zero points removed.

        An op with a window gets each window's sum, mean or largest value in place of its input.
        """
        return values[0] * self.in_units(sources[0].encoding.scales)

    def in_units(self, real: Array | float) -> Array:
        """Real values as float32 multiples of the output's scales."""
        return (np.asarray(real, np.float64) / self.encoding.scales).astype(np.float32)


def only(inputs: tuple[Tensor, ...]) -> Tensor:
    require(len(inputs) == 1, f"needs one input, not {len(inputs)}")
    return inputs[0]
