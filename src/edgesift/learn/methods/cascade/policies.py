"""Fitting stop policies to a trained model's probabilities on held-out images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from edgesift.calibrate import Goal
from edgesift.calibrate.exits.rules import PolicyDataset, PolicyFitter
from edgesift.images import LabelledImages
from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.loop import Epochs, fit
from edgesift.learn.methods.cascade.modules import PolicyNetwork
from edgesift.learn.methods.cascade.reward import USUAL_COST_WEIGHT, Reward
from edgesift.model import Policy

_STEPS, _BATCH_SIZE = 400, 512
_RATE = 0.003


def policy_fitter(goal: Goal) -> PolicyFitter | None:
    return fit_policies if goal.stop == "policy" else None


def fit_policies(dataset: PolicyDataset) -> tuple[list[Policy], float]:
    """A policy for each early stage, by the exact expected reward, and the weight that cost came to."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        networks = [PolicyNetwork(dataset.probabilities.shape[2]) for _ in dataset.probabilities[1:]]
    costs, correct = dataset.costs.tolist(), torch.from_numpy(dataset.correct.T).float()
    if dataset.cost_weight is None:
        reward = Reward(costs, USUAL_COST_WEIGHT, dataset.budget)
    else:
        reward = Reward(costs, dataset.cost_weight)
    module, batches = _Policies(networks), _Probabilities(dataset)
    fit(
        module,
        batches,
        lambda scores, batch: -reward.expected(scores, correct[batch.rows]),
        Epochs(_STEPS / batches.per_epoch),
        [reward],
        [torch.optim.Adam(module.parameters(), _RATE, fused=True)],
        distributed=False,
    )
    return [network.lowered() for network in networks], reward.cost_weight


class _Policies(nn.ModuleList):
    def forward(self, probabilities: Tensor) -> Tensor:
        # bf16 could not tell a probability of 0.999 from 1.
        with torch.autocast("cpu", enabled=False):
            return torch.stack([policy(probabilities[k]) for k, policy in enumerate(self)], 1)


class _Probabilities(Batches):
    """Batches whose "images" are each stage's probabilities, (stages, N, classes)."""

    def __init__(self, dataset: PolicyDataset) -> None:
        count = dataset.correct.shape[1]
        blank = LabelledImages.from_arrays(np.zeros((count, 1, 1, 1), np.uint8), np.zeros(count), ["any"])
        super().__init__(blank, _BATCH_SIZE, device=torch.device("cpu"))
        self._probabilities = torch.from_numpy(dataset.probabilities)

    def at(self, step: int) -> Batch:
        batch = super().at(step)
        return replace(batch, images=self._probabilities[:, batch.rows])
