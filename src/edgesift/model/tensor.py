"""What a tensor holds. Every tensor is one image's activations, laid out (height, width, channels)."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from edgesift.errors import ModelError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int, int]

# Within these bounds no product of scales and an accumulator overflows float32 or turns subnormal.
MIN_SCALE = 2.0**-30
MAX_SCALE = 2.0**30


def array_named(name: object, info: ValidationInfo) -> Array:
    arrays: dict[str, Array] = info.context or {}
    if not isinstance(name, str) or name not in arrays:
        raise ValueError(f"the file has no array named {name!r}")
    return arrays[name]


def name_array(array: Array, info: SerializationInfo) -> str:
    arrays: Any = info.context
    # Named by content, so that equal arrays, such as the scales that neighbouring ops share, are stored once.
    name = hashlib.sha256(repr((array.dtype.name, array.shape)).encode() + array.tobytes()).hexdigest()[:16]
    arrays[name] = array
    return name


StoredArray: TypeAlias = Annotated[Array, PlainValidator(array_named), PlainSerializer(name_array)]
"""An array that the file's JSON refers to by name."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise ModelError(rule)


def check_array(what: str, array: Array, dtype: str, shape: tuple[int, ...]) -> None:
    require(
        array.dtype == dtype and array.shape == shape,
        f"{what} must be {dtype} of shape {shape}, not {array.dtype} of {array.shape}",
    )
    require(dtype != "float32" or np.isfinite(array).all(), f"{what} must be finite")


def check_scales(what: str, scales: Array, shape: tuple[int, ...]) -> None:
    check_array(what, scales, "float32", shape)
    require(MIN_SCALE <= scales.min() <= scales.max() <= MAX_SCALE, f"{what} must be 2^-30 to 2^30")


@dataclass(frozen=True, eq=False)
class Encoding:
    """A stored number x stands for scale × (x − zero point). The arrays have one entry, or one a channel."""

    dtype: Literal["uint8", "float32"] = "float32"
    scales: StoredArray = field(default_factory=lambda: np.ones(1, np.float32))
    zero_points: StoredArray = field(default_factory=lambda: np.zeros(1, np.uint8))

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def is_plain_float(self) -> bool:
        return self.same_as(FLOAT)

    def same_as(self, other: "Encoding") -> bool:
        alike = (self.scales == other.scales).all() and (self.zero_points == other.zero_points).all()
        return self.dtype == other.dtype and bool(alike)

    def part(self, channels: slice | Array) -> "Encoding":
        """The encoding of some of the channels, in that order."""
        arrays = (each if len(each) == 1 else each[channels] for each in (self.scales, self.zero_points))
        return Encoding(self.dtype, *arrays)

    def check(self, channels: int) -> None:
        check_scales("scales", self.scales, (1 if self.scales.size == 1 else channels,))
        check_array(
            "zero points", self.zero_points, "uint8", (1 if self.zero_points.size == 1 else channels,)
        )
        require(not (self.is_float and self.zero_points.any()), "floats must have no zero point")


FLOAT = Encoding()
PIXELS = Encoding("uint8")


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    encoding: Encoding
    is_picture: bool = False
    """True of the image and its smaller copies."""
