"""Selecting exits: candidate heads train briefly side by side, and those that save most work are kept."""

from collections.abc import Sequence
from itertools import combinations, pairwise

from torch import Tensor, nn

from edgesift.calibrate import Goal
from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.exits.selection import ExitSelector
from edgesift.calibrate.exits.stage_selection import have_learned
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.calibrate.temperature import with_temperatures
from edgesift.images import Splits
from edgesift.learn.models.exit_heads import USUAL_GROWTH, Head, exit_heads
from edgesift.learn.nn.modes import evaluating
from edgesift.model import Model, Shape
from edgesift.runtime import load

_SHARES = (0.05, 0.2, 0.35, 0.55, 0.75)


def candidate_heads(network: nn.Sequential, shape: Shape, classes: int) -> list[Head]:
    """Up to five places, and three sizes of head at each."""
    sizes = (exit_heads(network, shape, classes, _SHARES, growth) for growth in range(USUAL_GROWTH + 1))
    return sorted((head for heads in sizes for head in heads), key=lambda head: head.position)


class Audition(nn.Module):
    """Candidate heads on a frozen backbone, which runs once for all. Returns each head's logits."""

    def __init__(self, network: nn.Sequential, heads: Sequence[Head]) -> None:
        super().__init__()
        self._positions = [position for position, _ in heads]
        self.trunk = nn.Sequential(*list(network)[: max(self._positions)])
        self.heads = nn.ModuleList(module for _, module in heads)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [images]
        with evaluating(self.trunk):
            for block in self.trunk:
                features.append(block(features[-1]))
        return [head(features[position]) for head, position in zip(self.heads, self._positions, strict=True)]


def best_heads(model: Model, heads: Sequence[Head], count: int, splits: Splits, goal: Goal) -> list[int]:
    """Which `count` heads serve the goal best on validation images. `model` has an exit for each of them.

    A head that has learned nothing costs next to nothing, so it could pass for a saving, and comes last.
    If none saves any work, they are the most accurate.
    """
    answers, prices = StageLogits.of(load(model), splits.validation), CostModel.of(model, goal)
    chooser = ExitSelector(with_temperatures(model, answers), answers, goal, prices, len(splits.calibration))
    costs, accuracies = prices.alone(model), answers.correct.mean(axis=1)
    learned = have_learned(answers.correct[:-1], answers.labels)
    never = chooser.thresholds([]).sort_key
    alone = [min(chooser.thresholds([index]).sort_key, never) for index in range(len(heads))]

    def sort_key(chosen: tuple[int, ...]) -> tuple[object, ...]:
        # Each is a speed of its own too, so among equals the better alone wins.
        own = sorted(alone[index] for index in chosen)
        in_order = all(costs[a] < costs[b] for a, b in pairwise((*chosen, -1)))
        together = min(chooser.thresholds(list(chosen)).sort_key, own[0])
        return not in_order, -learned[list(chosen)].sum(), together, own, -accuracies[list(chosen)].sum()

    groups = combinations(range(len(heads)), count)
    return list(min((g for g in groups if len({heads[k].position for k in g}) == count), key=sort_key))
