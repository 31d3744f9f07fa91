"""What a tensor holds. Every tensor is one image's activations, laid out (height, width, channels)."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from edgesift.errors import ModelError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int, int]

# Within these bounds no product of scales and an accumulator overflows float32 or turns subnormal.
MIN_SCALE = 2.0**-30
MAX_SCALE = 2.0**30


def _array_named(name: object, info: ValidationInfo) -> Array:
    arrays: dict[str, Array] = info.context or {}
    if not isinstance(name, str) or name not in arrays:
        raise ValueError(f"the file has no array named {name!r}")
    return arrays[name]


def _name_array(array: Array, info: SerializationInfo) -> str:
    arrays: Any = info.context
    name = str(len(arrays))
    arrays[name] = array
    return name


StoredArray: TypeAlias = Annotated[Array, PlainValidator(_array_named), PlainSerializer(_name_array)]
"""An array that the file's JSON refers to by name."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise ModelError(rule)


@dataclass(frozen=True)
class Encoding:
    """A stored number x stands for the real value scale × (x − zero_point)."""

    dtype: Literal["uint8", "float32"] = "float32"
    scale: float = 1.0
    zero_point: int = 0

    def __post_init__(self) -> None:
        require(MIN_SCALE <= self.scale <= MAX_SCALE, f"a scale must be 2^-30 to 2^30, not {self.scale}")
        highest = 0 if self.is_float else 255
        require(
            0 <= self.zero_point <= highest,
            f"the zero point of {self.dtype} must be 0 to {highest}, not {self.zero_point}",
        )

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"


FLOAT = Encoding()
PIXELS = Encoding("uint8")


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    encoding: Encoding
