"""Logit distillation (Hinton, Vinyals and Dean, 2015)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.losses import CrossEntropy, divergence
from edgesift.learn.nn.modes import evaluating
from edgesift.runtime import Classifier


@dataclass(frozen=True)
class Distillation:
    """α·T²·KL(softmax(teacher/T) ‖ softmax(student/T)) + (1−α)·cross-entropy.

    The teacher does not change. A module sees the same images as the student, on the same device; a loaded
    model sees the batch's `pixels`.
    """

    teacher: nn.Module | Classifier
    temperature: float = 3.0
    alpha: float = 0.8
    smoothing: float = 0.0

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        if isinstance(self.teacher, Classifier):
            targets = batch.images.new_tensor(self.teacher.run(np.asarray(batch.pixels), "slow").logits)
        else:
            with evaluating(self.teacher):
                targets = self.teacher(batch.images)
        soft = divergence(logits.float() / self.temperature, targets.float() / self.temperature)
        hard = CrossEntropy(self.smoothing)(logits, batch)
        return self.alpha * self.temperature**2 * soft + (1 - self.alpha) * hard
