"""A timm teacher's patch features, reduced by PCA and kept on disk at a byte each."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgesift.files import replacing
from edgesift.images import LabelledImages
from edgesift.learn.data.augmentation import EDGE_SHARE
from edgesift.learn.engine.cpu_tuning import fast_arithmetic
from edgesift.learn.engine.progress import ProgressBar
from edgesift.learn.models.timm import TEACHER_ADVICE, load_pretrained
from edgesift.learn.nn.device import place
from edgesift.learn.nn.linear_probe import Projection
from edgesift.model import Array

_COMPONENTS, _STEPS_PER_UNIT = 96, 10
_BATCH_SIZE, _BATCHES_FOR_PCA = 8, 8


class Patches:
    """Of as many training frames as there was time for, from the file that `extract_patches` wrote."""

    def __init__(self, path: Path, shape: Sequence[int], images: LabelledImages) -> None:
        self.shape = tuple(shape)
        self._values = np.memmap(path, np.int8, "r", shape=self.shape)
        self.covered = _order(images)[: shape[0]]
        self._slots = np.full(len(images), -1)
        self._slots[self.covered] = np.arange(shape[0])

    def has(self, rows: Array) -> Tensor:
        return torch.from_numpy(self._slots[rows] >= 0)

    def at(self, rows: Array) -> Tensor:
        """(frames, rows, columns, components), which mean nothing for a frame that it lacks."""
        return torch.tensor(self._values[self._slots[rows]]) / _STEPS_PER_UNIT


def extract_patches(
    name: str, weights: str, images: LabelledImages, device: torch.device, path: Path, seconds: float
) -> tuple[int, ...]:
    """Write frames' features in a random order until the time is up. Returns the file's shape."""
    deadline, shape = time.monotonic() + seconds, images.pixels(slice(1)).shape[1:3]
    zoom = 14 / 16 if "patch14" in name else 1  # So that a patch matches one of the student's cells.
    size = round(zoom * shape[0]), round(zoom * shape[1])
    network = load_pretrained(name, weights, TEACHER_ADVICE, (*size, 3), num_classes=0).eval()
    place(network, device)
    parts = np.array_split(_order(images), math.ceil(len(images) / _BATCH_SIZE))
    batches = (_forward(network, images.pixels(rows), size, device) for rows in parts)
    first = torch.cat(list(islice(batches, _BATCHES_FOR_PCA)))
    projection, done = Projection.fit(first, _COMPONENTS), 0
    with replacing(path) as file, closing(ProgressBar("teacher")) as bar:
        for features in chain([first], batches):
            reduced = (projection(features) * _STEPS_PER_UNIT).round().clamp(-127, 127).to(torch.int8)
            file.write(reduced.cpu().numpy().tobytes())
            done += len(reduced)
            bar.show(done / len(images), name)
            if time.monotonic() > deadline:
                break
    return done, *reduced.shape[1:]


def _order(images: LabelledImages) -> Array:
    """The labelled frames at random, and then the others, which come last and are mixed already."""
    labelled = np.count_nonzero(images.confidence)
    return np.append(np.random.default_rng(0).permutation(labelled), np.arange(labelled, len(images)))


def _forward(network: Any, pixels: Array, size: tuple[int, int], device: torch.device) -> Tensor:
    """(frames, rows, columns, features). The teacher never sees the edges, where a time stamp may be."""
    mean, std = (torch.tensor(network.pretrained_cfg[key], device=device) for key in ("mean", "std"))
    edge = round(EDGE_SHARE * pixels.shape[1])
    inner = torch.from_numpy(pixels[:, edge : pixels.shape[1] - edge]).to(device)
    images = functional.pad(((inner / 255 - mean) / std).permute(0, 3, 1, 2), (0, 0, edge, edge), "reflect")
    with torch.no_grad(), fast_arithmetic(device):
        scaled = functional.interpolate(images, size, mode="bilinear")
        (maps,) = network.forward_intermediates(scaled, indices=1, norm=True, intermediates_only=True)
    features: Tensor = maps.permute(0, 2, 3, 1).float()
    return features
