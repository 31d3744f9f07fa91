"""The geometry that convolutions and pooling share."""

from dataclasses import dataclass

import numpy as np

from edgesift.model.tensor import Array, Shape, require

MAX_STEP = 2048


@dataclass(frozen=True)
class Window:
    """A window of `size` (rows, columns) that moves by `stride`; `padding` is (top, left, bottom, right)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    ceil: bool = False
    """Add a last position that hangs over the end, if it starts on the input (PyTorch's `ceil_mode`)."""

    def __post_init__(self) -> None:
        require(
            all(1 <= step <= MAX_STEP for step in self.size + self.stride),
            f"a window's size and stride must be 1 to {MAX_STEP}, not {self.size} and {self.stride}",
        )
        require(
            all(0 <= pad < size for pad, size in zip(self.padding, self.size * 2, strict=True)),
            f"padding must be at least 0 and less than the window {self.size}, not {self.padding}",
        )

    def positions(self, shape: Shape) -> tuple[int, int]:
        """The rows and columns of the output."""
        rows, columns = (self._count(axis, shape[axis]) for axis in (0, 1))
        require(min(rows, columns) >= 1, f"a window of {self.size} does not fit an input of {shape[:2]}")
        return rows, columns

    def _count(self, axis: int, length: int) -> int:
        steps, left = divmod(
            length + self.padding[axis] + self.padding[axis + 2] - self.size[axis], self.stride[axis]
        )
        overhangs = self.ceil and left > 0 and (steps + 1) * self.stride[axis] < self.padding[axis] + length
        return steps + 1 + overhangs

    def covers(self, shape: Shape) -> bool:
        """Whether the window is exactly the whole input, as in a dense layer or global pooling."""
        return self.size == shape[:2] and not any(self.padding)

    def areas(self, shape: Shape, with_padding: bool) -> Array:
        """For each output position, how many taps fall on the input, or on the input and its padding."""
        window, area = self, shape
        if with_padding:
            top, left, bottom, right = self.padding
            window = Window(self.size, self.stride)
            area = top + shape[0] + bottom, left + shape[1] + right, 1
        rows, columns = (
            [len(window.taps_inside(axis, position, area)) for position in range(count)]
            for axis, count in enumerate(self.positions(shape))
        )
        return np.outer(rows, columns)

    def taps_inside(self, axis: int, position: int, shape: Shape) -> range:
        """Along one axis, the taps that fall on the input and not on padding, at an output position."""
        start = position * self.stride[axis] - self.padding[axis]
        return range(max(0, -start), min(self.size[axis], shape[axis] - start))
