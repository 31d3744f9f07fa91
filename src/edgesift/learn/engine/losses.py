"""Losses for `fit`."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from edgesift.learn.data.loader import Batch


@dataclass(frozen=True)
class CrossEntropy:
    smoothing: float = 0.0
    """The share of each label that is spread over all classes."""

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(logits.float(), batch.labels, label_smoothing=self.smoothing)


def divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over a batch of KL(softmax(targets) ‖ softmax(logits))."""
    return functional.kl_div(
        logits.log_softmax(1), targets.log_softmax(1), reduction="batchmean", log_target=True
    )
