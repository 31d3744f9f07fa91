"""Callbacks that schedule the augmentation."""

from dataclasses import dataclass

import numpy as np

from edgesift.images import LabelledImages
from edgesift.learn.engine.loop import Callback, Run
from edgesift.model import Array


@dataclass
class SmallImagesFirst(Callback):
    """Progressive resizing: three quarters of the size, for about half the cost, until `share` of the run.

    The network must take any size, as one that ends in global pooling does.
    """

    share: float

    def before_step(self, run: Run) -> None:
        run.batches.scale = 0.75 if run.progress < self.share else 1.0

    def on_end(self, run: Run) -> None:
        run.batches.scale = 1.0


@dataclass
class WarpUntil(Callback):
    """Warp and relight until `share` of the run. Warping blurs, so the network must end on sharp images."""

    strength: float
    share: float = 0.85
    light: float = 0.0

    def before_step(self, run: Run) -> None:
        run.batches.warp, run.batches.light = (
            (self.strength, self.light) if run.progress < self.share else (0, 0)
        )

    def on_end(self, run: Run) -> None:
        run.batches.warp = run.batches.light = 0.0


@dataclass
class MirrorIfHarmless(Callback):
    """Start without mirroring, and turn it on if the network soon does as well on mirrored held-out images.

    It does where left and right mean nothing, as in most photos. It does not for digits, letters or arrows.
    """

    held_out: LabelledImages
    after: float = 0.15

    def on_start(self, run: Run) -> None:
        run.batches.mirror = run.memory.get("mirror", False)

    def before_step(self, run: Run) -> None:
        if "mirror" not in run.memory and run.progress >= self.after:
            # A short run cannot spare the time to look at many.
            images = self.held_out.spread(min(2000, max(200, run.step * run.batches.size // 8)))
            plain, mirrored = (_label_probability(run, images, direction) for direction in (1, -1))
            run.batches.mirror = run.memory["mirror"] = mirroring_is_harmless(plain, mirrored, images.labels)


def mirroring_is_harmless(plain: Array, mirrored: Array, labels: Array) -> bool:
    """From each image's probability for its true class, as it is and mirrored. In doubt, say no."""
    shares = np.bincount(labels) / len(labels)
    learned = plain.mean() - shares @ shares
    lost = plain - mirrored
    if learned <= 0 or lost.mean() > 0.1 * learned:
        return False
    # One pair such as "b" and "d" hardly moves the mean of many classes.
    for label in shares.nonzero()[0]:
        own = labels == label
        noise = lost[own].std() / np.sqrt(own.sum())
        if own.sum() >= 3 and lost[own].mean() > 0.25 * plain[own].mean() + 2 * noise:
            return False
    return True


def _label_probability(run: Run, images: LabelledImages, direction: int) -> Array:
    logits = run.batches.outputs(run.module, images, direction)
    return logits.softmax(1).numpy()[np.arange(len(images)), images.labels]
