"""Data augmentation: random shifts, affine warps and lighting."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional

from edgesift.model import Array

# At a strength of 1, the most of each: log zoom, log aspect, radians of tilt, log contrast, and brightness.
_WARPS = np.array([0.2, 0.12, 0.26, 0.25, 0.35])
_MEAN_ZOOM = 0.08


def shifted(pixels: Array, shift: float, random: np.random.Generator) -> Array:
    count, height, width, _ = pixels.shape
    rows, columns = round(shift * height), round(shift * width)
    padded = np.pad(pixels, ((0, 0), (rows, rows), (columns, columns), (0, 0)), mode="reflect")
    views = sliding_window_view(padded, (1, *pixels.shape[1:]))
    tops, lefts = random.integers(2 * rows + 1, size=count), random.integers(2 * columns + 1, size=count)
    moved: Array = views[np.arange(count), tops, lefts, 0, 0]
    return moved


def warped(images: Tensor, strength: float, random: np.random.Generator) -> Tensor:
    """Normalised images (N, C, H, W), each zoomed, stretched, tilted and lit a little differently."""
    count, _, height, width = images.shape
    zoom, aspect, tilt, contrast, brightness = strength * _WARPS[:, None] * random.uniform(-1, 1, (5, count))
    across, down = (
        np.exp(zoom + aspect - strength * _MEAN_ZOOM),
        np.exp(zoom - aspect - strength * _MEAN_ZOOM),
    )
    cosine, sine, still = np.cos(tilt), np.sin(tilt), np.zeros(count)
    matrices = [
        [across * cosine, -down * sine * height / width, still],
        [across * sine * width / height, down * cosine, still],
    ]
    grid = functional.affine_grid(
        images.new_tensor(np.transpose(matrices, (2, 0, 1))), list(images.shape), align_corners=False
    )
    moved = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    gain, offset = (images.new_tensor(values).view(-1, 1, 1, 1) for values in (np.exp(contrast), brightness))
    return (moved * gain + offset).contiguous(memory_format=torch.channels_last)
