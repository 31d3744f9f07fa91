"""Which pixels a pruned first layer still reads."""

from dataclasses import dataclass

import numpy as np

from edgesift.model import Array, Conv, Model
from edgesift.report.examples import thumbnail


@dataclass(frozen=True)
class KeptPixels:
    picture: str
    """A data URL: black where nothing reads a pixel, and brighter the more weights do."""
    kept: int
    count: int


def kept_pixels(model: Model) -> KeptPixels | None:
    """If the first layer is sparse, and has the image's own rows and columns for its input."""
    first = next((op for op in model.ops if isinstance(op, Conv)), None)
    if not (first and first.is_sparse and model.tensors[first.inputs[0]].shape == model.preprocessing.shape):
        return None
    reads = reads_by_pixel(model, first)
    brightness = np.where(reads > 0, 60 + 195 * reads / max(1, reads.max()), 0).astype(np.uint8)
    return KeptPixels(thumbnail(brightness[..., None]), int(np.count_nonzero(reads)), reads.size)


def reads_by_pixel(model: Model, op: Conv) -> Array:
    """How many multiply-adds take each pixel."""
    (height, width, _), (rows, columns, _) = model.tensors[op.inputs[0]].shape, model.tensors[op.name].shape
    (top, left, bottom, right), (down, across) = op.padding, op.stride
    live = (op.weights != 0).astype(np.int64)
    reads = np.zeros((top + height + bottom, left + width + right), np.int64)
    for y, x in np.argwhere(live.any(axis=(0, 3))):
        taps = live[:, y, x]
        count = taps.sum() if op.areas is None else np.einsum("oi,oyxi->yx", taps, op.areas)
        reads[y::down, x::across][:rows, :columns] += count
    return reads[top : top + height, left : left + width]
