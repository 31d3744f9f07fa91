"""Classifiers in turn, with a policy after each that says whether to stop (Guan and others, 2018)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from edgesift.model import Policy
from edgesift.model.policy import policy_sizes

_FIRST_SLOPE, _FIRST_THRESHOLD = 10.0, 0.7
_POLICY_RATE, _MOMENTUM = 0.05, 0.9


class PolicyNetwork(nn.Sequential):
    """From class probabilities (N, classes) to the log-odds of stopping (N,).

    It also reads the largest probability, and starts as a soft threshold on that: a few thousand images are
    too few to discover it from the probabilities alone.
    """

    def __init__(self, classes: int) -> None:
        first, second, last = (nn.Linear(*sizes) for sizes in pairwise(policy_sizes(classes)))
        super().__init__(first, nn.ReLU(), second, nn.ReLU(), last)
        with torch.no_grad():
            for layer, source in ((first, -1), (second, 0), (last, 0)):
                layer.weight[0], layer.bias[0] = 0, 0
                layer.weight[0, source] = _FIRST_SLOPE ** (1 / 3)
            last.bias.sub_(_FIRST_SLOPE * _FIRST_THRESHOLD)

    def forward(self, input: Tensor) -> Tensor:
        scores: Tensor = super().forward(torch.cat([input, input.amax(1, keepdim=True)], 1))  # type: ignore[no-untyped-call]
        return scores[:, 0].float()

    def lowered(self) -> Policy:
        layers = [layer for layer in self if isinstance(layer, nn.Linear)]
        return Policy(
            tuple(layer.weight.detach().cpu().numpy().T.copy() for layer in layers),
            tuple(layer.bias.detach().cpu().numpy().copy() for layer in layers),
        )


class Cascade(nn.Module):
    """Any classifiers, cheapest first. Returns log-probabilities (N, K, classes) and scores (N, K − 1)."""

    def __init__(self, members: Sequence[nn.Module], classes: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.policies = nn.ModuleList(PolicyNetwork(classes) for _ in members[1:])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = torch.stack([member(images).float().log_softmax(1) for member in self.members], 1)
        scores = [policy(log_probs[:, k].exp()) for k, policy in enumerate(self.policies)]
        return log_probs, torch.stack(scores, 1)

    def optimizers(self, rate: float) -> list[Optimizer]:
        """SGD, as published. Muon would move a member that few images reach as far as any other."""
        groups: list[dict[str, Any]] = [
            {"params": self.members.parameters()},
            {"params": self.policies.parameters(), "lr": _POLICY_RATE},
        ]
        return [SGD(groups, rate, _MOMENTUM)]
