"""A linear probe on frozen features, which scores each cell and learns from labels for whole frames."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

COMPONENTS = 96
_STRONGEST = 3
_STEPS, _RATE, _DECAY = 100, 0.03, 0.005


@dataclass(frozen=True)
class Projection:
    """Onto the principal components of some features, scaled together to a deviation of 1."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, features: Tensor) -> Self:
        rows = features.flatten(0, -2)
        variances, axes = torch.linalg.eigh(torch.cov(rows.T, correction=0).cpu())
        scale = variances[-COMPONENTS:].mean().clamp(min=1e-12).rsqrt()
        return cls(rows.mean(0), (axes[:, -COMPONENTS:] * scale).to(rows.device))

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.axes


def fit_probe(features: Tensor, labels: Tensor, class_weights: Tensor, background: int | None) -> Tensor:
    """Weights (features + 1, classes), the last row a bias, from features (frames, cells, features).

    A frame's logit is the mean of its strongest cells. That of the `background` class stays 0, so that it
    wins only where nothing else is found.
    """
    classes, frames = len(class_weights), torch.arange(len(features))[:, None, None]
    is_learned = torch.arange(classes) != (-1 if background is None else background)
    noise = torch.randn(features.shape[2] + 1, classes, generator=torch.Generator().manual_seed(0))
    probe = (0.003 * noise * is_learned).requires_grad_()
    optimizer = torch.optim.Adam([probe], _RATE)
    for _ in range(_STEPS):
        # Only the strongest cells have a gradient, so they are found without one.
        strongest = (features @ probe.detach()[:-1]).mT.topk(min(_STRONGEST, features.shape[1])).indices
        logits = (features[frames, strongest].mean(2) * probe[:-1].T).sum(2) + probe[-1]
        loss = functional.cross_entropy(logits * is_learned, labels, class_weights)
        optimizer.zero_grad()
        torch.autograd.backward(loss + _DECAY * probe[:-1].square().sum())
        optimizer.step()
    return probe.detach()


def cell_scores(features: Tensor, probe: Tensor) -> Tensor:
    return features @ probe[:-1] + probe[-1]
