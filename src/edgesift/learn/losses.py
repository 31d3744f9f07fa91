"""Losses for `fit`."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.batches import Batch
from edgesift.learn.devices import evaluating


@dataclass(frozen=True)
class CrossEntropy:
    smoothing: float = 0.0
    """The share of each label that is spread over all classes."""

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(logits.float(), batch.labels, label_smoothing=self.smoothing)


@dataclass(frozen=True)
class Distillation:
    """α·T²·KL(softmax(teacher/T) ‖ softmax(student/T)) + (1−α)·cross-entropy, after Hinton and others.

    The teacher sees the same augmented images as the student, on the same device, and does not change.
    """

    teacher: nn.Module
    temperature: float = 3.0
    alpha: float = 0.8
    smoothing: float = 0.0

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        with evaluating(self.teacher):
            taught = self.teacher(batch.images)
        student, teacher = ((scores.float() / self.temperature).log_softmax(1) for scores in (logits, taught))
        divergence = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
        hard = CrossEntropy(self.smoothing)(logits, batch)
        return self.alpha * self.temperature**2 * divergence + (1 - self.alpha) * hard
