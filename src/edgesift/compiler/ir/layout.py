"""Tensor layouts in scratch memory (HWC, with a halo of padding), and the pool of a kernel's constants."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from edgesift.compiler.ir.builder import F32, I8, Code, Index, Value, vector
from edgesift.model import Array, Shape, Window

ALIGNMENT = 64
Halo: TypeAlias = tuple[int, int, int, int]
Position: TypeAlias = tuple[Index, Index, Index]
NO_HALO: Halo = (0, 0, 0, 0)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@dataclass(frozen=True)
class Layout:
    """Channels last. `pitch` values a pixel, of which any past the channels mean nothing.

    The halo (top, left, bottom, right) holds the padding that convolutions read. Kernels get the address of
    the first pixel inside it.
    """

    shape: Shape
    is_float: bool
    pitch: int
    halo: Halo = NO_HALO

    @property
    def value_bytes(self) -> int:
        return 4 if self.is_float else 1

    @property
    def pixel_bytes(self) -> int:
        return self.pitch * self.value_bytes

    @property
    def row_bytes(self) -> int:
        return (self.halo[1] + self.shape[1] + self.halo[3]) * self.pixel_bytes

    @property
    def origin(self) -> int:
        return self.halo[0] * self.row_bytes + self.halo[1] * self.pixel_bytes

    @property
    def size(self) -> int:
        """With room for a whole vector to be read at the last value."""
        rows = self.halo[0] + self.shape[0] + self.halo[2]
        return round_up(rows * self.row_bytes, ALIGNMENT) + ALIGNMENT

    def offset(self, row: Any, column: Any, channel: Any = 0) -> Any:
        """In bytes, for numbers or arrays of them."""
        return row * self.row_bytes + column * self.pixel_bytes + channel * self.value_bytes

    def address(self, code: Code, pointer: Value, row: Index, column: Index, channel: Index = 0) -> Value:
        return code.at(
            pointer, (row, self.row_bytes), (column, self.pixel_bytes), (channel, self.value_bytes)
        )

    def window_corner(
        self, code: Code, pointer: Value, window: Window, pooling: tuple[int, int], at: Position
    ) -> Value:
        """The address of the first tap for an output's row and column, after pooling, in an input channel."""
        row, column, channel = at
        top = code.linear(row, pooling[0] * window.stride[0], -window.padding[0])
        left = code.linear(column, pooling[1] * window.stride[1], -window.padding[1])
        return self.address(code, pointer, top, left, channel)

    def load_floats(self, code: Code, pointer: Value, lanes: int) -> Value:
        """A vector of stored values as floats, with the zero point still in them."""
        if self.is_float:
            return code.load(vector(F32, lanes), pointer)
        return code.bytes_to_floats(code.load(vector(I8, lanes), pointer))


class Constants:
    """Arrays laid end to end. Kernels that differ only in these share their code."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, array: Array | np.generic) -> int:
        """Append an array, and return its offset."""
        offset = round_up(len(self.data), ALIGNMENT if array.ndim else 4)
        self.data += bytes(offset - len(self.data))
        self.data += array.tobytes()
        return offset


def padded(array: Array, size: int, axis: int = 0) -> Array:
    """The array with zeros added to make one axis `size` long."""
    result = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    result[tuple(slice(length) for length in array.shape)] = array
    return result


def in_blocks(words: Array, starts: list[int], vectors: int, lanes: int) -> Array:
    """Weights (outputs, ...) as (blocks, ..., a block's outputs): the order in which kernels read them."""
    words = words.reshape(len(words), -1)
    return np.stack([words[start * lanes : (start + vectors) * lanes].T for start in starts])
