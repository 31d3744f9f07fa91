"""Kernels that only move bytes: the image into scratch memory, padding into a halo, and zeros."""

from dataclasses import dataclass

from edgesift.compiler.ir.builder import I8, Code, Value, vector
from edgesift.compiler.ir.layout import Layout
from edgesift.compiler.kernels.base import Kernel

_PIECE_BYTES = 192


@dataclass(frozen=True)
class ImageKernel(Kernel):
    """The caller's array is read only here, and never past its end."""

    output: Layout

    def emit(self, code: Code) -> None:
        _, output, image = code.arguments
        rows, columns, channels = self.output.shape
        size = columns * channels
        if size == self.output.row_bytes:
            rows, size = 1, rows * size
        with code.loop(rows) as row:
            copy(code, code.at(output, (row, self.output.row_bytes)), code.at(image, (row, size)), size)


@dataclass(frozen=True)
class HaloKernel(Kernel):
    """Its constants are `pixels(output)` pixels of padding. It runs every time: the memory is shared."""

    output: Layout

    @staticmethod
    def pixels(layout: Layout) -> int:
        return -(-_PIECE_BYTES // layout.pixel_bytes)

    def emit(self, code: Code) -> None:
        padding, output = code.arguments
        layout = self.output
        rows, columns, _ = layout.shape
        _, left, bottom, right = layout.halo
        last = (rows - 1) * layout.row_bytes + columns * layout.pixel_bytes
        self._fill(code, code.at(output, -layout.origin), padding, layout.origin)
        if rows > 1 and left + right:
            with code.loop(rows - 1) as row:
                between = layout.address(code, output, row, columns)
                self._fill(code, between, padding, (left + right) * layout.pixel_bytes)
        self._fill(
            code, code.at(output, last), padding, right * layout.pixel_bytes + bottom * layout.row_bytes
        )

    def _fill(self, code: Code, start: Value, padding: Value, size: int) -> None:
        piece = self.pixels(self.output) * self.output.pixel_bytes
        for first, length in code.chunks(size, piece, {}):
            copy(code, code.at(start, (first, 1)), padding, length)


@dataclass(frozen=True)
class ClearKernel(Kernel):
    size: int
    """A multiple of 64."""

    def emit(self, code: Code) -> None:
        chunk = _chunk(code)
        with code.loop(self.size // chunk) as index:
            code.store(vector(I8, chunk)(None), code.at(code.arguments[1], (index, chunk)))


def _chunk(code: Code) -> int:
    """The bytes to move at once. A small CPU takes an instruction for each."""
    return 64 if code.index.width == 64 else 8


def copy(code: Code, target: Value, source: Value, size: int) -> None:
    """Without memcpy, since compiled code calls nothing outside itself."""
    if not size:
        return
    chunk = min(_chunk(code), 1 << (size.bit_length() - 1))
    kind = vector(I8, chunk)
    with code.loop(size // chunk) as index:
        code.store(code.load(kind, code.at(source, (index, chunk))), code.at(target, (index, chunk)))
    if size % chunk:
        code.store(code.load(kind, code.at(source, size - chunk)), code.at(target, size - chunk))
