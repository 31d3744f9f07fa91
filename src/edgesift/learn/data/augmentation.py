"""Data augmentation: random shifts, affine warps, lighting, and swapped edges."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional

from edgesift.model import Array

EDGE_SHARE = 1 / 16
"""Of a frame's height, at its top and at its bottom, where cameras print the time."""
# At a strength of 1, the most of each: log zoom, log aspect, radians of tilt, log contrast, and brightness.
_WARPS = np.array([0.2, 0.12, 0.26, 0.25, 0.35])
_MEAN_ZOOM = 0.08
# Likewise: log exposure, log gamma, saturation, and fog.
_LIGHTS = np.array([0.6, 0.4, 0.4, 0.4])
_COLOUR_CAST, _GREY_SHARE = 0.1, 0.2


def shifted(pixels: Array, shift: float, random: np.random.Generator) -> tuple[Array, Array]:
    """The moved images, and where each one's centre was: (N, 2), across and down, in half sides."""
    count, height, width, _ = pixels.shape
    rows, columns = round(shift * height), round(shift * width)
    padded = np.pad(pixels, ((0, 0), (rows, rows), (columns, columns), (0, 0)), mode="reflect")
    views = sliding_window_view(padded, (1, *pixels.shape[1:]))
    tops, lefts = random.integers(2 * rows + 1, size=count), random.integers(2 * columns + 1, size=count)
    centres = 2 * np.stack([(lefts - columns) / width, (tops - rows) / height], axis=1)
    return views[np.arange(count), tops, lefts, 0, 0], centres


def warped(images: Tensor, strength: float, random: np.random.Generator) -> tuple[Tensor, Array]:
    """Normalised images (N, C, H, W), each zoomed, stretched, tilted and lit anew, and their `views`."""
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
    views = np.transpose(matrices, (2, 0, 1))
    gain, offset = (images.new_tensor(values).view(-1, 1, 1, 1) for values in (np.exp(contrast), brightness))
    moved = resampled(images, views, (height, width))
    return (moved * gain + offset).contiguous(memory_format=torch.channels_last), views


def resampled(maps: Tensor, views: Array, size: Sequence[int]) -> Tensor:
    """`views` (N, 2, 3) are affine maps from a new position to the old one, both from −1 to 1."""
    grid = functional.affine_grid(maps.new_tensor(views), [len(maps), 1, *size], align_corners=False)
    return functional.grid_sample(maps, grid, padding_mode="reflection", align_corners=False)


def relit(pixels: Array, strength: float, random: np.random.Generator) -> Array:
    """uint8 images under another exposure, gamma and colour cast, some in fog and some in infrared grey."""
    count, channels = len(pixels), pixels.shape[3]
    exposure, gamma, saturation, fog = strength * _LIGHTS[:, None] * random.uniform(-1, 1, (4, count))
    is_grey = random.random(count) < strength * _GREY_SHARE
    colour = np.where(is_grey, 0, 1 + saturation)[:, None, None]
    cast = np.exp(strength * _COLOUR_CAST * random.uniform(-1, 1, (count, 1, channels)) * (colour > 0))
    mixing = ((1 - colour) / channels + colour * np.eye(channels)) * cast
    mixed = (pixels.reshape(count, -1, channels) @ mixing.astype(np.float32)).round().clip(0, 255)
    tones = np.linspace(0, 1, 256) ** np.exp(gamma)[:, None] * np.exp(exposure)[:, None]
    haze = fog.clip(0, 0.9)[:, None]
    tables = np.rint(255 * (tones.clip(0, 1) * (1 - haze) + haze / 2)).astype(np.uint8)
    images = [table.take(image) for table, image in zip(tables, mixed.astype(np.uint8), strict=True)]
    return np.reshape(images, pixels.shape)


def with_swapped_edges(pixels: Array) -> Array:
    """Each image takes another's top and bottom, so that a time stamp says nothing of its label."""
    edge, swapped = round(EDGE_SHARE * pixels.shape[1]), pixels.copy()
    for rows in slice(edge), slice(pixels.shape[1] - edge, None):
        swapped[:, rows] = np.roll(pixels[:, rows], len(pixels) // 2, axis=0)
    return swapped
