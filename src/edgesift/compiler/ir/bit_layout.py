"""The bit-packed layout of binarized activations: a bit plane for each level, where 1 stands for +1."""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from edgesift.compiler.ir.builder import I8, I32, Code, Index, Value
from edgesift.compiler.ir.layout import ALIGNMENT, Layout, padded, round_up
from edgesift.model import Array, Shape


@dataclass(frozen=True, kw_only=True)
class BitLayout(Layout):
    """A pixel takes whole 32-bit words in each plane. Bits past its channels are zero."""

    levels: int
    bits_per_byte: int

    @classmethod
    def of(cls, shape: Shape, levels: int, bits_per_byte: int) -> "BitLayout":
        pitch = round_up(shape[2], 4 * bits_per_byte)
        return cls(shape, False, pitch, levels=levels, bits_per_byte=bits_per_byte)

    @property
    def pixel_bytes(self) -> int:
        return self.pitch // self.bits_per_byte

    @property
    def plane_bytes(self) -> int:
        return self.shape[0] * self.row_bytes

    @property
    def size(self) -> int:
        return round_up(self.levels * self.plane_bytes, ALIGNMENT)

    def store(self, code: Code, mask: Value, pixel: Value, channel: Index) -> None:
        """Store one vector's comparisons in a pixel's bits. `packed` puts weights in the same order."""
        lanes, per_byte = mask.type.count, self.bits_per_byte
        channel = code.index(channel) if isinstance(channel, int) else channel
        pointer = code.at(pixel, (code.ir.udiv(channel, code.index(per_byte)), 1))
        bits = code.ir.zext(code.ir.bitcast(mask, ir.IntType(lanes)), I32)
        if lanes < per_byte:
            # Narrow vectors share a byte.
            shift = code.ir.trunc(code.ir.urem(channel, code.index(per_byte)), I32)
            others = code.ir.not_(code.ir.shl(I32(2**lanes - 1), shift))
            kept = code.ir.and_(code.ir.zext(code.load(I8, pointer), I32), others)
            bits = code.ir.or_(kept, code.ir.shl(bits, shift))
        elif per_byte == 4:
            # Each byte keeps its low half, and the high halves follow in bytes of their own.
            bits = code.ir.and_(code.ir.or_(bits, code.ir.shl(bits, I32(lanes - 4))), I32(0x0F0F0F0F))
        code.store(code.ir.trunc(bits, ir.IntType(8 * max(1, lanes // per_byte))), pointer)

    def packed(self, bits: Array, lanes: int) -> Array:
        """Bits (..., channels) as the words of pixels (..., words)."""
        vectors = padded(bits, self.pitch, axis=bits.ndim - 1).reshape(*bits.shape[:-1], -1, max(lanes, 8))
        octets: Array = np.packbits(vectors, axis=-1, bitorder="little")
        if self.bits_per_byte == 4:
            octets = np.concatenate([octets & 15, octets >> 4], axis=-1)
        return np.ascontiguousarray(octets.reshape(*bits.shape[:-1], -1)).view(np.uint32)
