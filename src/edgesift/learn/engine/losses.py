"""Losses for `fit`."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from edgesift.learn.data.loader import Batch


@dataclass(frozen=True)
class CrossEntropy:
    """A model's guess at a label counts by its confidence, and an unlabelled image not at all."""

    smoothing: float = 0.0
    """The share of each label that is spread over all classes."""
    class_weights: Tensor | None = None
    background: int | None = None
    """A class whose logit is held at 0, so that it wins only where no other is found."""

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        if self.background is not None:
            logits = logits * (torch.arange(logits.shape[1], device=logits.device) != self.background)
        losses = functional.cross_entropy(
            logits.float(), batch.labels, reduction="none", label_smoothing=self.smoothing
        )
        weights = torch.ones_like(losses) if batch.confidence is None else batch.confidence
        if self.class_weights is not None:
            weights = weights * self.class_weights.to(losses.device)[batch.labels]
        return (losses * weights).sum() / weights.sum().clamp(min=1e-12)


def divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over a batch of KL(softmax(targets) ‖ softmax(logits))."""
    return functional.kl_div(
        logits.log_softmax(1), targets.log_softmax(1), reduction="batchmean", log_target=True
    )
