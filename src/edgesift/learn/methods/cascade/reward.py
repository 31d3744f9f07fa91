"""A cascade's reward, −(1 if wrong) − α × (cost so far), with its exact and REINFORCE gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.loop import Callback, Run

USUAL_COST_WEIGHT = 0.05
_WEIGHT_RATE = 0.1
_WEIGHTS = 1e-4, 1e3


class Reward(Callback):
    """A loss for a `Cascade`. `costs` are those of an image that stops at each member.

    With `exact`, the loss is the expected reward itself; without, REINFORCE samples one stop and one answer
    for each image. With a `budget` on the mean cost, `cost_weight` is only α's first value: pass this object
    among the callbacks too, and α rises while the cascade overspends and falls while it underspends.
    """

    def __init__(
        self,
        costs: Sequence[float],
        cost_weight: float = USUAL_COST_WEIGHT,
        budget: float | None = None,
        exact: bool = False,
    ) -> None:
        self.cost_weight, self.mean_cost = cost_weight, math.nan
        self._costs, self._budget, self._exact = costs, budget, exact

    def __call__(self, outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        log_probs, scores = outputs
        if self._exact:
            return -self.expected(scores, log_probs[torch.arange(len(log_probs)), :, batch.labels].exp())
        return -self._sampled(scores, log_probs, batch.labels)

    def expected(self, scores: Tensor, right: Tensor) -> Tensor:
        """The mean reward, where `right` (N, K) is each member's chance of giving the label."""
        stops, costs = self._stops(scores)
        return (stops.exp() * (right - 1 - self.cost_weight * costs)).sum(1).mean()

    def _sampled(self, scores: Tensor, log_probs: Tensor, labels: Tensor) -> Tensor:
        """Its value is the mean sampled reward, and its gradient estimates the expected reward's."""
        (stops, costs), images = self._stops(scores), torch.arange(len(labels))
        stop = torch.multinomial(stops.detach().exp(), 1)[:, 0]
        answer = torch.multinomial(log_probs[images, stop].detach().exp(), 1)[:, 0]
        rewards = -(answer != labels).to(costs) - self.cost_weight * costs[stop]
        # The mean of the other images' rewards: with its own in it, the gradient would come out too small.
        baseline = (rewards.sum() - rewards) / max(1, len(rewards) - 1)
        log_likelihood = stops[images, stop] + log_probs[images, stop, answer]
        return rewards.mean() + ((log_likelihood - log_likelihood.detach()) * (rewards - baseline)).mean()

    def _stops(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability (N, K) of stopping at each member, and the costs."""
        passed = functional.pad(functional.logsigmoid(-scores).cumsum(1), (1, 0))
        stops = passed + functional.pad(functional.logsigmoid(scores), (0, 1))
        costs = scores.new_tensor(self._costs)
        self.mean_cost = float((stops.detach().exp() * costs).sum(1).mean())
        return stops, costs

    def on_start(self, run: Run) -> None:
        self.cost_weight = run.memory.get("cost weight", self.cost_weight)

    def after_step(self, run: Run) -> None:
        if self._budget is not None:
            moved = self.cost_weight * math.exp(_WEIGHT_RATE * math.tanh(self.mean_cost / self._budget - 1))
            self.cost_weight = run.memory["cost weight"] = min(max(moved, _WEIGHTS[0]), _WEIGHTS[1])
