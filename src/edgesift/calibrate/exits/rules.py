"""Sets the stop rules of `--speed auto`, and notes in the model the bound that they keep."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.exits.ensembling import after_averaging, with_averaging
from edgesift.calibrate.exits.risk_control import images_needed, last_safe_setting, loss_bound
from edgesift.calibrate.exits.selection import MIN_SAVING, ExitSelector, select_exits
from edgesift.calibrate.exits.stage_selection import StageSelector
from edgesift.calibrate.exits.threshold_grid import first_stops, policy_grid, where_stopped
from edgesift.calibrate.goal import Goal
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.model import Array, Model, Policy, PolicyThreshold, Threshold
from edgesift.model.cascade import with_only, without_calibration
from edgesift.model.policy import policy_macs

NOTE, _WEIGHT_NOTE = "auto", "policies' cost weight"
"""Keys in a model's notes."""


class PolicyDataset(NamedTuple):
    """The policies' training set. The arrays have a row for each selected stage, and for the last."""

    probabilities: Array
    correct: Array
    costs: Array
    """Of an image that stops at each, as a share of the last stage's own."""
    cost_weight: float | None
    budget: float
    """On the mean of `costs`. It sets the weight if there is none."""


PolicyFitter: TypeAlias = Callable[[PolicyDataset], tuple[list[Policy], float]]
"""Gives a policy for each early stage, and the weight that cost had."""


def with_stop_rules(
    model: Model,
    validation: StageLogits,
    calibration: StageLogits,
    goal: Goal,
    fit_policies: PolicyFitter | None,
) -> tuple[Model, StageLogits, StageLogits]:
    """For a model with temperatures but no rules. Dropping or averaging stages changes the logits too."""
    notes = {key: text for key, text in model.notes.items() if key not in (NOTE, _WEIGHT_NOTE)}
    model = replace(model, notes=notes)
    if len(model.stages) == 1:
        if goal.budget != "auto":  # Timing the layers takes a compilation.
            CostModel.of(model, goal).check_budget(model, goal)
        return model, validation, calibration
    cost_model, n_calibration = CostModel.of(model, goal), len(calibration.labels)
    cost_model.check_budget(model, goal)
    kept = StageSelector(model, validation, cost_model).usable()
    model, validation, calibration = with_only(model, kept), validation.only(kept), calibration.only(kept)
    is_too_few = goal.bounds_loss and n_calibration < images_needed(goal)
    selected = [] if is_too_few else select_exits(model, validation, goal, cost_model, n_calibration)
    kept = StageSelector(model, validation, cost_model).worth_keeping(selected)
    model, validation, calibration = with_only(model, kept), validation.only(kept), calibration.only(kept)
    if is_too_few:
        return _noted(model, _too_few(goal, n_calibration)), validation, calibration
    if early := [kept.index(stage) for stage in selected]:
        stopping = with_averaging(model, early, validation, goal)
        chosen_on, tested_on = after_averaging(stopping, validation), after_averaging(stopping, calibration)
        if stopped := _stopping_at(early, stopping, chosen_on, tested_on, goal, cost_model, fit_policies):
            return stopped, chosen_on, tested_on
    # Never stopping early loses nothing, so falling back to it keeps the bound.
    return _noted(model, "never stops early, since no early stage earns its cost"), validation, calibration


def _stopping_at(
    early: list[int],
    model: Model,
    validation: StageLogits,
    calibration: StageLogits,
    goal: Goal,
    cost_model: CostModel,
    fit_policies: PolicyFitter | None,
) -> Model | None:
    """None if no setting passes Learn-then-Test, or stopping would save too little."""
    rows = [*early, len(model.stages) - 1]
    selector = ExitSelector(model, validation, goal, cost_model, len(calibration.labels))
    choice, spent = selector.thresholds(early), cost_model.spent(model, rows)
    rule: type[Threshold | PolicyThreshold] = Threshold
    exit_scores = calibration.confidences(model)[early]
    if fit_policies:
        whole = float(cost_model.alone(without_calibration(model))[-1])
        with_policies = cost_model.spent(model, rows, policy_macs(len(model.classes)))
        dataset = PolicyDataset(
            np.stack([model.stages[k].probabilities(validation.logits[k]) for k in rows]),
            validation.correct[rows],
            with_policies / whole,
            None if goal.cost_weight == "auto" else goal.cost_weight,
            # Unless the goal says what to spend, policies learn to spend as much as the thresholds do.
            (choice.mean_cost if goal.budget == "auto" else goal.budget) / whole,
        )
        model = _with_policies(model, early, *fit_policies(dataset))
        # A budget may leave no room even for the first policy.
        if goal.stop == "policy" and (goal.budget == "auto" or goal.budget >= with_policies[0]):
            scores, spent = validation.policy_scores(model)[early], with_policies
            grid = policy_grid(scores) if goal.cost_weight == "auto" else np.zeros((1, len(early)), "f4")
            choice, rule = selector.on_grid(early, scores, grid, spent), PolicyThreshold
            exit_scores = calibration.policy_scores(model)[early]

    stops = first_stops(exit_scores, choice.grid)
    lost = where_stopped(calibration.lost[rows], stops)
    if goal.bounds_loss:
        setting, bound = last_safe_setting(lost, goal), goal.max_loss
        if setting is None or spent[stops[setting]].mean() > (1 - MIN_SAVING) * cost_model.alone(model)[-1]:
            return None
    else:
        setting = choice.setting
        if goal.min_accuracy != "auto":
            # The best of many settings on validation images is biased upwards, so check it on new ones.
            right = where_stopped(calibration.correct[rows], stops[: setting + 1])
            setting = _last_accurate(right, calibration.correct[-1], goal.min_accuracy, goal.confidence)
        bound = loss_bound(int(lost[setting].sum()), lost.shape[1], goal.confidence)
    levels = dict(zip(early, choice.grid[setting].tolist(), strict=True))
    stages = (
        replace(each, stop=rule(levels[k])) if k in levels else each for k, each in enumerate(model.stages)
    )
    promise = (
        f"with {100 * goal.confidence:g}% confidence, at most {_percent(bound)} of images lose a right "
        "answer by stopping early"
    )
    return _noted(replace(model, stages=tuple(stages)), promise)


def _last_accurate(right: Array, last: Array, accuracy: float, confidence: float) -> int:
    """The last setting whose loss, plus a confidence margin, is within the last stage's spare accuracy.

    `right` is (settings, images), and `last` the last stage's own row.
    """
    spare = max(last.sum() - accuracy * len(last), 0)
    margins = NormalDist().inv_cdf(confidence) * np.sqrt((right != last).sum(axis=1))
    return int(np.flatnonzero(last.sum() - right.sum(axis=1) + margins <= spare).max(initial=0))


def _with_policies(model: Model, early: list[int], policies: list[Policy], weight: float) -> Model:
    own = dict(zip(early, policies, strict=True))
    stages = tuple(replace(stage, policy=own.get(k)) for k, stage in enumerate(model.stages))
    return replace(model, stages=stages, notes={**model.notes, _WEIGHT_NOTE: round(weight, 4)})


def _too_few(goal: Goal, images: int) -> str:
    possible = loss_bound(0, images, goal.confidence)
    return (
        f"never stops early: to promise with {100 * goal.confidence:g}% confidence that at most "
        f"{_percent(goal.max_loss)} of images lose a right answer takes {images_needed(goal):,} calibration "
        f"images, and there are {images:,}"
    ) + (f"; they could promise {_percent(possible)} at best" if possible <= 0.5 else "")


def _percent(bound: float) -> str:
    return f"{np.ceil(round(bound * 1e4, 6)) / 100:g}%"


def _noted(model: Model, sentence: str) -> Model:
    return replace(model, notes={**model.notes, NOTE: sentence})
