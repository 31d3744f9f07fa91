"""Dense distillation: each cell of the student learns the teacher's features and class scores there."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.data.augmentation import resampled
from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.loop import Loss
from edgesift.learn.methods.distillation.patches import Patches
from edgesift.learn.nn.linear_probe import cell_scores

_LABELS, _SCORES, _FEATURES = 1.0, 0.5, 2.0

Outputs: TypeAlias = tuple[Tensor, Tensor, Tensor]


class DenseRegressor(nn.Module):
    """A network's logits, its class maps, and a linear prediction of the teacher's features in each cell."""

    def __init__(self, network: nn.Module, scores: nn.Module, features: int) -> None:
        super().__init__()
        self.network = network
        self._scores = [scores]  # In a list, as it is part of the network already.
        self.regressor = nn.Conv2d(scores.get_parameter("weight").shape[1], features, 1)

    def forward(self, images: Tensor) -> Tensor | Outputs:
        """Only the logits, in evaluation mode."""
        seen: list[Tensor] = []
        with self._scores[0].register_forward_hook(lambda _, inputs, maps: seen.extend((*inputs, maps))):
            logits: Tensor = self.network(images)
        return (logits, seen[1], self.regressor(seen[0])) if self.training else logits


@dataclass(frozen=True)
class DenseDistillation:
    """The teacher's maps are moved as each image was, so that they still lie over it."""

    labels: Loss
    patches: Patches
    probe: Tensor

    def __call__(self, outputs: Outputs, batch: Batch) -> Tensor:
        logits, maps, predicted = outputs
        assert batch.views is not None
        features = self.patches.at(batch.rows.numpy())
        with torch.autocast(maps.device.type, enabled=False):
            both = torch.cat([cell_scores(features, self.probe), features], 3).permute(0, 3, 1, 2)
            targets = resampled(both.to(maps.device), batch.views, maps.shape[2:])
        errors = functional.mse_loss(torch.cat([maps, predicted], 1).float(), targets, reduction="none")
        by_channel = errors[self.patches.has(batch.rows.numpy())].sum(0).mean((1, 2)) / len(errors)
        classes = maps.shape[1]
        loss = _SCORES * by_channel[:classes].mean() + _FEATURES * by_channel[classes:].mean()
        return loss + _LABELS * self.labels(logits, batch)
