"""Choices made on validation images: which stages `--speed auto` asks, and how they share its boldness."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from edgesift.calibrate.cost_model import Prices
from edgesift.calibrate.exits.ensembling import after_averaging, with_averaging
from edgesift.calibrate.exits.risk_control import losses_allowed
from edgesift.calibrate.exits.threshold_grid import first_stops, threshold_ladder, where_stopped
from edgesift.calibrate.goal import Goal
from edgesift.calibrate.stage_logits import Answers
from edgesift.model import Array, Model
from edgesift.model.cascade import bare

LEAST_SAVING = 0.05
"""Less could turn into a loss on other images."""
_LEANINGS = (0, 0.5, 1)
"""How far a stage's tolerance of doubt follows the cost of the next stage, as a power of that cost."""
_FACTORS = (1.0, 1 / 3, 2 / 3, 3 / 2, 3.0)


@dataclass(frozen=True, eq=False)
class Choice:
    """The rung that best serves the goal on validation images."""

    early: list[int]
    ladder: Array
    rung: int
    mean_cost: float
    drawback: tuple[float, ...]
    """Of two choices, the one with the lower is better."""


class Chooser:
    def __init__(
        self,
        model: Model,
        validation: Answers,
        goal: Goal,
        prices: Prices,
        testers: int,
        verdicts: tuple[Array, Array] | None = None,
    ) -> None:
        """`testers` is the number of calibration images, on which a promise will have to be proved.

        Losses count against `verdicts`, by default those of the model's own last stage.
        """
        self._model, self._goal, self._prices = model, goal, prices
        self._last = len(model.stages) - 1
        self._confidences, self._correct = validation.confidences(model), validation.correct
        best, sure = verdicts or validation.verdicts(model)
        # The chance that another answer is a loss. Its mean is steadier than a count of a few losses.
        self._lost = (validation.logits.argmax(axis=-1) != best) * sure
        self._tolerated = losses_allowed(testers, goal) / max(1, testers)
        self._alone = prices.alone(bare(model))

    def thresholds(self, early: list[int]) -> Choice:
        spent = self._prices.spent(self._model, [*early, self._last])
        sureness = self._confidences[early]

        def best_of(leniencies: Iterable[Array]) -> tuple[Choice, Array]:
            tried = (
                (self.on_ladder(early, sureness, threshold_ladder(own), spent), own) for own in leniencies
            )
            return min(tried, key=lambda pair: pair[0].drawback)

        choice, leniency = best_of(np.maximum(np.diff(spent), 1e-9) ** power for power in _LEANINGS)
        # A leaning sets the one ratio between two stages. More stages need one each.
        for stage in reversed(range(len(early) if len(early) > 2 else 0)):
            is_it = np.arange(len(early)) == stage
            choice, leniency = best_of(leniency * factor**is_it for factor in _FACTORS)
        return choice

    def on_ladder(self, early: list[int], sureness: Array, ladder: Array, spent: Array) -> Choice:
        goal, rows, stops = self._goal, [*early, self._last], first_stops(sureness, ladder)
        costs, lost = spent[stops], where_stopped(self._lost[rows], stops).mean(axis=1)
        means = costs.mean(axis=1)
        if goal.budget != "auto":
            # With a margin, since the budget is for other images than these.
            margin = NormalDist().inv_cdf(goal.confidence) * costs.std(axis=1) / math.sqrt(costs.shape[1])
            keys = np.maximum((means + margin) / goal.budget - 1 - 1e-9, 0), lost
        elif goal.cost_weight != "auto":
            errors = 1 - where_stopped(self._correct[rows], stops).mean(axis=1)
            keys = errors + goal.cost_weight * means / self._alone[-1], means
        elif goal.min_accuracy != "auto":
            accuracies = where_stopped(self._correct[rows], stops).mean(axis=1)
            keys = np.maximum(goal.min_accuracy - accuracies - 1e-9, 0), means
        else:
            keys = np.where(np.maximum.accumulate(lost) <= self._tolerated, means, np.inf), lost
        rung = int(np.lexsort(keys[::-1])[0])
        return Choice(early, ladder, rung, float(means[rung]), tuple(float(key[rung]) for key in keys))


def worth_asking(model: Model, validation: Answers, goal: Goal, prices: Prices, testers: int) -> list[int]:
    """The early stages to ask. One costs its work even when it does not answer, so some are better skipped.

    A skipped member also leaves the average, so every choice is held to the answers of all members together.
    """
    everyone = list(range(len(model.stages) - 1))
    whole = with_averaging(model, everyone, validation, goal)
    verdicts = after_averaging(whole, validation).verdicts(whole)

    def asking(early: list[int]) -> Choice:
        fewer = with_averaging(model, early, validation, goal)
        return Chooser(fewer, after_averaging(fewer, validation), goal, prices, testers, verdicts).thresholds(
            early
        )

    best = asking(everyone)
    while best.early:
        choices = [asking([k for k in best.early if k != skipped]) for skipped in best.early]
        better = min([*choices, best], key=lambda choice: choice.drawback)
        if better is best:
            break
        best = better
    return best.early
