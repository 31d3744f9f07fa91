"""Selects exits and their thresholds on validation data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.exits.ensembling import after_averaging, with_averaging
from edgesift.calibrate.exits.risk_control import losses_allowed
from edgesift.calibrate.exits.threshold_grid import first_stops, threshold_grid, where_stopped
from edgesift.calibrate.goal import Goal
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.model import Array, Model
from edgesift.model.cascade import without_calibration

MIN_SAVING = 0.05
"""Less could turn into a loss on other images."""
_COST_EXPONENTS = (0, 0.5, 1)
"""A stage's 1 − threshold is proportional to the next stage's cost to this power."""
_FACTORS = (1.0, 1 / 3, 2 / 3, 3 / 2, 3.0)


@dataclass(frozen=True, eq=False)
class Choice:
    """A grid of thresholds, and its row that best serves the goal on validation images."""

    early: list[int]
    grid: Array
    setting: int
    mean_cost: float
    sort_key: tuple[float, ...]
    """Of two choices, the one with the lower is better."""


class ExitSelector:
    def __init__(
        self,
        model: Model,
        validation: StageLogits,
        goal: Goal,
        cost_model: CostModel,
        n_calibration: int,
        reference: tuple[Array, Array] | None = None,
    ) -> None:
        """`n_calibration` is the number of calibration images, on which the bound will be tested.

        Losses count against the `reference` predictions, by default those of the model's last stage.
        """
        self._model, self._goal, self._cost_model = model, goal, cost_model
        self._last = len(model.stages) - 1
        self._confidences, self._correct = validation.confidences(model), validation.correct
        best, confidence = reference or validation.final_predictions(model)
        # The chance that another answer is a loss. Its mean varies less than a count of losses.
        self._lost = (validation.logits.argmax(axis=-1) != best) * confidence
        self._tolerated = losses_allowed(n_calibration, goal) / max(1, n_calibration)
        self._alone = cost_model.alone(without_calibration(model))

    def thresholds(self, early: list[int]) -> Choice:
        spent = self._cost_model.spent(self._model, [*early, self._last])
        scores = self._confidences[early]

        def best_of(candidates: Iterable[Array]) -> tuple[Choice, Array]:
            tried = ((self.on_grid(early, scores, threshold_grid(own), spent), own) for own in candidates)
            return min(tried, key=lambda pair: pair[0].sort_key)

        choice, weights = best_of(np.maximum(np.diff(spent), 1e-9) ** power for power in _COST_EXPONENTS)
        # An exponent is enough for two stages. With more, refine each weight by coordinate descent.
        for stage in reversed(range(len(early) if len(early) > 2 else 0)):
            is_this = np.arange(len(early)) == stage
            choice, weights = best_of(weights * factor**is_this for factor in _FACTORS)
        return choice

    def on_grid(self, early: list[int], scores: Array, grid: Array, spent: Array) -> Choice:
        goal, rows, stops = self._goal, [*early, self._last], first_stops(scores, grid)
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
        best = int(np.lexsort(keys[::-1])[0])
        return Choice(early, grid, best, float(means[best]), tuple(float(key[best]) for key in keys))


def select_exits(
    model: Model, validation: StageLogits, goal: Goal, cost_model: CostModel, n_calibration: int
) -> list[int]:
    """Backward elimination of early stages, since each costs its work even when it does not answer.

    A skipped member also leaves the average, so every choice is held to the answers of all members together.
    """
    all_early = list(range(len(model.stages) - 1))
    whole = with_averaging(model, all_early, validation, goal)
    reference = after_averaging(whole, validation).final_predictions(whole)

    def choice_for(early: list[int]) -> Choice:
        fewer = with_averaging(model, early, validation, goal)
        answers = after_averaging(fewer, validation)
        return ExitSelector(fewer, answers, goal, cost_model, n_calibration, reference).thresholds(early)

    best = choice_for(all_early)
    while best.early:
        choices = [choice_for([k for k in best.early if k != skipped]) for skipped in best.early]
        better = min([*choices, best], key=lambda choice: choice.sort_key)
        if better is best:
            break
        best = better
    return best.early
