"""How a layer's weights lie in the file: as they are, or at one bit each."""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import (
    BaseModel,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    SerializationInfo,
    ValidationInfo,
)

from edgesift.model.tensor import Array, array_named, check_array, name_array


def are_signs(weights: Array) -> bool:
    return bool(weights.size and abs(float(weights.flat[0])) == 1 and (np.abs(weights) == 1).all())


def packed_arrays(weights: Array) -> dict[str, Array]:
    """The arrays that stand for these weights in the file, or none if they are stored as they are."""
    return {"signs": np.packbits(weights > 0)} if weights.dtype == np.int8 and are_signs(weights) else {}


class _Packed(BaseModel, extra="forbid"):
    shape: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    signs: str
    """A bit for each weight, from the top bit of the first byte: 1 for +1."""


def _write(weights: Array, info: SerializationInfo) -> Any:
    parts = {part: name_array(array, info) for part, array in packed_arrays(weights).items()}
    return {"shape": weights.shape, **parts} if parts else name_array(weights, info)


def _read(description: object, info: ValidationInfo) -> Array:
    if not isinstance(description, dict):
        return array_named(description, info)
    packed = _Packed.model_validate(description)
    count, signs = math.prod(packed.shape), array_named(packed.signs, info)
    check_array("packed signs", signs, "uint8", (-(-count // 8),))
    return (2 * np.unpackbits(signs, count=count).view(np.int8) - 1).reshape(packed.shape)


StoredWeights: TypeAlias = Annotated[Array, PlainValidator(_read), PlainSerializer(_write)]
