"""Orthogonalised updates for convolutions (Muon: Jordan and others, 2024), and Adam for the rest."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from edgesift.learn.nn.binary import BinaryLayer

_MOMENTUM = 0.7
_WIDEST_DENSE = 512
_DECAY = 0.05
# A polynomial that lifts small singular values as fast as it can while keeping all of them near 1.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315


class Muon(Optimizer):
    """Moves a filter bank equally far along every direction of its gradient, however weak.

    The bank's norm is held at one for each filter, in place of weight decay, so it suits only layers that
    batch norm follows. PyTorch's own Muon takes no convolutions, and works in bf16, which most CPUs lack.
    """

    def __init__(self, filters: Iterable[Tensor], lr: float) -> None:
        super().__init__(filters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is None:
                    continue
                if weights not in self.state:
                    self.state[weights]["velocity"] = torch.zeros_like(weights)
                velocity = self.state[weights]["velocity"].mul_(_MOMENTUM).add_(weights.grad)
                # Channels last, as they lie in memory, so that flattening copies nothing.
                nesterov = weights.grad.add(velocity, alpha=_MOMENTUM).movedim(1, -1)
                update = orthogonalised(nesterov.flatten(1)).reshape(nesterov.shape).movedim(-1, 1)
                weights.mul_(len(weights) ** 0.5 / weights.norm()).sub_(update, alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by three Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        higher = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        matrix = torch.addmm(matrix, higher, matrix, beta=_LINEAR)
    return matrix


def default_optimizers(module: nn.Module, rate: float = 0.05) -> list[Optimizer]:
    """Muon at `rate` for convolutions and binary layers without a bias, the mark of batch norm.

    A slower Adam takes the rest, and dense layers so large that Muon's own work would outweigh theirs.
    """
    normalised = {
        layer.weight
        for layer in module.modules()
        if isinstance(layer, nn.Conv2d | BinaryLayer)
        and layer.bias is None
        and (layer.weight.ndim > 2 or min(layer.weight.shape) <= _WIDEST_DENSE)
    }
    trained = [weights for weights in module.parameters() if weights.requires_grad]
    optimizers: list[Optimizer] = []
    if filters := [weights for weights in trained if weights in normalised]:
        optimizers.append(Muon(filters, rate))
    if others := [weights for weights in trained if weights not in normalised]:
        groups = [
            {"params": [bias for bias in others if bias.ndim < 2], "lr": rate / 5},
            {"params": [weights for weights in others if weights.ndim >= 2], "lr": rate / 15},
        ]
        optimizers.append(Adam(groups, betas=(0.8, 0.99)))
    return optimizers


def sparse_optimizers(module: nn.Module, rate: float) -> list[Optimizer]:
    """AdamW, whose decay shrinks unimportant weights, so that magnitude pruning finds them."""
    trained = [weights for weights in module.parameters() if weights.requires_grad]
    groups = [
        {"params": [weights for weights in trained if weights.ndim >= 2], "weight_decay": _DECAY},
        {"params": [bias for bias in trained if bias.ndim < 2], "weight_decay": 0.0},
    ]
    return [AdamW(groups, rate / 5, betas=(0.9, 0.99), fused=True)]


def fine_tuning_optimizers(module: nn.Module, rate: float) -> list[Optimizer]:
    """AdamW, which keeps the scale of pretrained weights as Muon does not."""
    return [AdamW([weights for weights in module.parameters() if weights.requires_grad], rate, fused=True)]
