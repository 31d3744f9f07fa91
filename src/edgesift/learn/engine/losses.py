"""Losses for `fit`."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.cpu_tuning import evaluating
from edgesift.runtime import Classifier


@dataclass(frozen=True)
class CrossEntropy:
    smoothing: float = 0.0
    """The share of each label that is spread over all classes."""

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(logits.float(), batch.labels, label_smoothing=self.smoothing)


@dataclass(frozen=True)
class Distillation:
    """α·T²·KL(softmax(teacher/T) ‖ softmax(student/T)) + (1−α)·cross-entropy, after Hinton and others.

    The teacher does not change. A module sees the same images as the student, on the same device; a loaded
    model sees the batch's `pixels`.
    """

    teacher: nn.Module | Classifier
    temperature: float = 3.0
    alpha: float = 0.8
    smoothing: float = 0.0

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        if isinstance(self.teacher, Classifier):
            taught = torch.from_numpy(self.teacher.run(np.asarray(batch.pixels), "slow").logits).to(
                logits.device
            )
        else:
            with evaluating(self.teacher):
                taught = self.teacher(batch.images)
        soft = divergence(logits.float() / self.temperature, taught.float() / self.temperature)
        hard = CrossEntropy(self.smoothing)(logits, batch)
        return self.alpha * self.temperature**2 * soft + (1 - self.alpha) * hard


def divergence(logits: Tensor, taught: Tensor) -> Tensor:
    """The mean over a batch of KL(softmax(taught) ‖ softmax(logits))."""
    return functional.kl_div(
        logits.log_softmax(1), taught.log_softmax(1), reduction="batchmean", log_target=True
    )
