"""How the file stores a layer's weights: dense, bit-packed, or in compressed sparse rows (CSR)."""

import math
from typing import Annotated, Any, TypeAlias, cast

import numpy as np
from pydantic import (
    BaseModel,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    SerializationInfo,
    ValidationInfo,
)

from edgesift.model.tensor import Array, array_named, check_array, name_array, require

MAX_UNPACKED_BYTES = 2**31


class FileArrays(dict[str, Array]):
    """A file's arrays by name. A few bytes of them may unpack to a huge layer, so unpacking has a limit."""

    unpacked_bytes = 0

    def reserve(self, size: int) -> None:
        self.unpacked_bytes += size
        require(self.unpacked_bytes <= MAX_UNPACKED_BYTES, "layers of these shapes would take over 2 GiB")


def are_signs(weights: Array) -> bool:
    return bool(weights.size and abs(float(weights.flat[0])) == 1 and (np.abs(weights) == 1).all())


def packed_arrays(array: Array) -> dict[str, Array]:
    """The arrays that stand for weights or a mask in the file, or none if they are stored as they are."""
    if array.dtype == bool or (array.dtype == np.int8 and are_signs(array)):
        return {"bits": np.packbits(array > 0)}
    rows = array.reshape(len(array), -1)
    index = np.dtype(np.uint16 if rows.shape[1] <= 2**16 else np.int32)
    if np.count_nonzero(rows) * (index.itemsize + rows.itemsize) + 4 * len(rows) >= rows.nbytes:
        return {}
    return {
        "counts": np.count_nonzero(rows, axis=1).astype(np.int32),
        "indices": rows.nonzero()[1].astype(index),
        "values": rows[rows != 0],
    }


class _Packed(BaseModel, extra="forbid"):
    shape: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]


class _Bits(_Packed):
    bits: str
    """From the top bit of the first byte. 1 is +1, or true."""


class _Sparse(_Packed):
    counts: str
    """Of each output's weights."""
    indices: str
    """Each weight's place among its output's, in rising order."""
    values: str


def _write(array: Array, info: SerializationInfo) -> Any:
    parts = {part: name_array(own, info) for part, own in packed_arrays(array).items()}
    return {"shape": array.shape, **parts} if parts else name_array(array, info)


def _read_bits(description: object, info: ValidationInfo) -> Array:
    packed = _Bits.model_validate(description)
    count, bits = math.prod(packed.shape), array_named(packed.bits, info)
    check_array(f"the bits for a shape of {packed.shape}", bits, "uint8", (-(-count // 8),))
    cast(FileArrays, info.context).reserve(count)
    return np.unpackbits(bits, count=count).view(bool).reshape(packed.shape)


def _read_sparse(description: object, info: ValidationInfo) -> Array:
    packed = _Sparse.model_validate(description)
    counts, indices, values = (
        array_named(name, info) for name in (packed.counts, packed.indices, packed.values)
    )
    outputs, width = packed.shape[0], math.prod(packed.shape[1:])
    cast(FileArrays, info.context).reserve(outputs * width * values.itemsize)
    check_array("sparse counts", counts, "int32", (outputs,))
    require(counts.min() >= 0, "sparse counts must not be negative")
    total = int(counts.sum(dtype=np.int64))
    check_array("sparse indices", indices, "uint16" if width <= 2**16 else "int32", (total,))
    check_array("sparse values", values, values.dtype.name, (total,))
    require(
        ((indices >= 0) & (indices.astype(np.int64) < width)).all(),
        f"a sparse index is out of range: an output has {width} weights",
    )
    places = np.repeat(np.arange(outputs) * width, counts) + indices
    require((np.diff(places) > 0).all(), "each output's sparse indices must rise")
    weights = np.zeros(packed.shape, values.dtype)
    weights.flat[places] = values
    return weights


def _read_weights(description: object, info: ValidationInfo) -> Array:
    if not isinstance(description, dict):
        return array_named(description, info)
    if "bits" in description:
        return 2 * _read_bits(description, info).view(np.int8) - 1
    return _read_sparse(description, info)


StoredWeights: TypeAlias = Annotated[Array, PlainValidator(_read_weights), PlainSerializer(_write)]
StoredMask: TypeAlias = Annotated[Array, PlainValidator(_read_bits), PlainSerializer(_write)]
