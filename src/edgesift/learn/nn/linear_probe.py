"""A linear probe on frozen features, which scores each cell and learns from labels for whole frames."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.images import LabelledImages

_CELLS_FOR_EACH_STRONGEST = 32
_STEPS, _STEPS_PER_CHOICE, _RATE, _DECAY = 200, 4, 0.03, 0.01
_MOST_ROWS_FOR_PCA = 20_000
_RIDGE = 10


@dataclass(frozen=True)
class Projection:
    """Onto the principal components of some features, scaled together to a deviation of 1."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, features: Tensor, components: int) -> Self:
        """With fewer features than `components`, it keeps them all."""
        rows = features.flatten(0, -2)
        rows = rows[torch.randperm(len(rows), generator=_random())[:_MOST_ROWS_FOR_PCA]]
        variances, axes = torch.linalg.eigh(torch.cov(rows.T, correction=0).cpu())
        scale = variances[-components:].mean().clamp(min=1e-12).rsqrt()
        return cls(rows.mean(0), (axes[:, -components:] * scale).to(rows.device))

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.axes


def strongest_count(cells: int) -> int:
    """How many of a map's highest cells make a frame's logit in training. One alone learns the noise."""
    return max(1, cells // _CELLS_FOR_EACH_STRONGEST)


def balancing_weights(images: LabelledImages) -> Tensor:
    """By the inverse square root of each class's count, half way to weighing all classes alike."""
    counts = np.bincount(images.labels, images.confidence, len(images.classes))
    return torch.tensor(counts, dtype=torch.float32).clamp(min=1).rsqrt()


def fit_probe(features: Tensor, images: LabelledImages, background: int | None) -> Tensor:
    """Weights (features + 1, classes), the last row a bias, from the images' (frames, cells, features).

    The logit of the `background` class stays 0, so that it wins only where nothing else is found.
    """
    labels, classes = torch.tensor(images.labels), len(images.classes)
    weights = balancing_weights(images)[labels] * torch.tensor(images.confidence)
    frames, count = torch.arange(len(features))[:, None, None], strongest_count(features.shape[1])
    is_learned = torch.arange(classes) != (-1 if background is None else background)
    noise = torch.randn(features.shape[2] + 1, classes, generator=_random())
    probe = (0.003 * noise * is_learned).requires_grad_()
    optimizer = torch.optim.Adam([probe], _RATE)
    for step in range(_STEPS):
        # Only the strongest cells have a gradient, and they soon stop changing from one step to the next.
        if step % _STEPS_PER_CHOICE == 0 or step < 2 * _STEPS_PER_CHOICE:
            strongest = features[frames, (features @ probe.detach()[:-1]).mT.topk(count).indices].mean(2)
        logits = (strongest * probe[:-1].T).sum(2) + probe[-1]
        losses = functional.cross_entropy(logits * is_learned, labels, reduction="none")
        optimizer.zero_grad()
        torch.autograd.backward(losses @ weights / weights.sum() + _DECAY * probe[:-1].square().sum())
        optimizer.step()
    return probe.detach()


def fit_regression(features: Tensor, targets: Tensor) -> Tensor:
    """Ridge regression, as weights with a last row of biases. Both are (..., channels)."""
    rows = functional.pad(features.flatten(0, -2), (0, 1), value=1).double()
    gram = rows.T @ rows + _RIDGE * torch.eye(rows.shape[1])
    weights: Tensor = torch.linalg.solve(gram, rows.T @ targets.flatten(0, -2).double())
    return weights.float()


def cell_scores(features: Tensor, probe: Tensor) -> Tensor:
    return features @ probe[:-1] + probe[-1]


def load_into(layer: nn.Module, probe: Tensor) -> None:
    """Make a 1×1 convolution compute `cell_scores`."""
    layer.load_state_dict({"weight": probe[:-1].T[..., None, None], "bias": probe[-1]})


def _random() -> torch.Generator:
    return torch.Generator().manual_seed(0)
