"""The data loader: labelled pixels as augmented, normalised batches."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.images import LabelledImages
from edgesift.learn.data.augmentation import relit, shifted, warped, with_swapped_edges
from edgesift.learn.models.students import Normalisation
from edgesift.learn.nn.device import best_device
from edgesift.learn.nn.modes import evaluating
from edgesift.model import Array, Shape

_SAMPLE_VALUES = 2**21
_MOST_UNLABELLED = 3
"""For each labelled image of an epoch, which come several times if need be."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """float32, (N, C, H, W), normalised."""
    labels: Tensor
    rows: Tensor
    """Each image's place in the set, for losses that keep something for every image."""
    pixels: Array | None = None
    """uint8 (N, H, W, C): the images as shifted and mirrored, but not warped or scaled."""
    views: Array | None = None
    """(N, 2, 3): how each image was moved, as `augmentation.resampled` takes it."""
    confidence: Tensor | None = None
    """In each label, as `LabelledImages` has it."""


class Batches:
    """Full batches in shuffled epochs. A batch depends only on the seed and its step, so a run can resume.

    Each image moves by up to `shift` of its side. With `mirror`, it is mirrored in every other epoch, which
    repeats less than random flips would. `warp` is the strength of random zoom and tilt, and `light` that of
    random lighting. The `normalisation`, a mean and a deviation on the 0 to 1 scale, is by default the
    images' own. Callbacks may change `mirror`, `warp`, `light`, `swaps_edges` and `scale` between steps.
    """

    def __init__(
        self,
        images: LabelledImages,
        size: int = 128,
        shift: float = 0.0,
        mirror: bool = False,
        seed: int = 0,
        device: torch.device | None = None,
        normalisation: Normalisation | None = None,
    ) -> None:
        self.images = images
        self.shape: Shape = images.pixels(slice(1)).shape[1:]
        self.size = min(size, len(images))
        self.shift = shift
        self.warp = self.light = 0.0
        self.swaps_edges = False
        self.mirror = mirror
        self.scale = 1.0
        self.seed = seed
        self.device = device or best_device()
        self.mean, self.std = normalisation or _statistics(images)
        self._mean, self._std = (
            torch.tensor(values, device=self.device) * 255 for values in (self.mean, self.std)
        )
        self._starts_mirrored = np.random.default_rng(seed).integers(2, size=len(images))
        self._confidence = images.confidence
        labelled = np.flatnonzero(self._confidence)
        repeats = max(0, len(images) - len(labelled) - 1) // (_MOST_UNLABELLED * len(labelled))
        self._rows = np.append(np.arange(len(images)), np.tile(labelled, repeats))
        self._epoch, self._order = -1, np.arange(0)

    @property
    def per_epoch(self) -> int:
        """The images left over wait for a later epoch, since batch norm cannot train on a batch of one."""
        return len(self._rows) // self.size

    def at(self, step: int) -> Batch:
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([self.seed, 1, epoch]).permutation(self._rows)
        chosen = np.sort(self._order[position * self.size : (position + 1) * self.size])
        random = np.random.default_rng([self.seed, 2, step])
        pixels = self.images.pixels(chosen)
        pixels, centres = shifted(
            with_swapped_edges(pixels) if self.swaps_edges else pixels, self.shift, random
        )
        flipped = self.mirror & ((self._starts_mirrored[chosen] + epoch) % 2 == 1)
        pixels[flipped] = pixels[flipped, :, ::-1]
        if self.light:
            pixels = relit(pixels, self.light, random)
        images, views = self.inputs(pixels), np.tile(np.eye(2, 3), (len(chosen), 1, 1))
        if self.warp:
            images, views = warped(images, self.warp, random)
        views[flipped, 0] *= -1
        views[..., 2] = centres
        labels = torch.tensor(self.images.labels[chosen], device=self.device)
        confidence = torch.tensor(self._confidence[chosen], device=self.device)
        return Batch(images, labels, torch.tensor(chosen), pixels, views, confidence)

    def inputs(self, pixels: Array) -> Tensor:
        """uint8 pixels (N, H, W, C) as the network takes them, with no augmentation."""
        values = torch.from_numpy(np.array(pixels, order="C")).to(self.device)
        images = ((values - self._mean) / self._std).permute(0, 3, 1, 2)
        if self.scale != 1:
            size = [round(side * self.scale) for side in images.shape[2:]]
            images = functional.interpolate(images, size, mode="bilinear")
        return images

    def outputs(self, module: nn.Module, images: LabelledImages, direction: int = 1) -> Tensor:
        """A module's for plain images, in evaluation mode, on the CPU and with the channels last.

        A `direction` of −1 mirrors the images.
        """
        parts = (part.pixels(slice(None))[:, :, ::direction] for part in images.batches(self.size))
        with evaluating(module.to(self.device)):
            return torch.cat([module(self.inputs(pixels)).movedim(1, -1).cpu() for pixels in parts])


def _statistics(images: LabelledImages) -> Normalisation:
    """Each channel's mean and deviation, 0 to 1.

    A mean is a whole pixel value, so int8 can pad with it. All share one deviation, so that binary weights on
    the normalised image are binary on its pixels too.
    """
    pixels = images.spread(1 + _SAMPLE_VALUES // images.pixels(slice(1)).size).pixels(slice(None))
    mean, std = np.rint(pixels.mean(axis=(0, 1, 2))), max(1.0, float(pixels.std(axis=(0, 1, 2)).mean()))
    return tuple((mean / 255).tolist()), (std / 255,) * len(mean)
