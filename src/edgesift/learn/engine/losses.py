"""Losses for `fit`."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from edgesift.images import LabelledImages
from edgesift.learn.data.loader import Batch


@dataclass(frozen=True)
class CrossEntropy:
    smoothing: float = 0.0
    """The share of each label that is spread over all classes."""
    class_weights: Tensor | None = None
    background: int | None = None
    """A class whose logit is held at 0, so that it wins only where no other is found."""

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.background is not None:
            logits = logits * (torch.arange(logits.shape[1], device=logits.device) != self.background)
        weights = None if self.class_weights is None else self.class_weights.to(logits.device)
        return functional.cross_entropy(logits.float(), batch.labels, weights, label_smoothing=self.smoothing)


def balancing_weights(images: LabelledImages) -> Tensor:
    """By the inverse square root of each class's count, half way to weighing all classes alike."""
    return torch.tensor(images.labels).bincount(minlength=len(images.classes)).clamp(min=1).rsqrt()


def divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over a batch of KL(softmax(targets) ‖ softmax(logits))."""
    return functional.kl_div(
        logits.log_softmax(1), targets.log_softmax(1), reduction="batchmean", log_target=True
    )
