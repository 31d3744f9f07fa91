"""The stop rules of `--speed auto`, and a sentence on what they promise."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from edgesift.calibrate.cost_model import Prices
from edgesift.calibrate.exits.ensembling import after_averaging, with_averaging
from edgesift.calibrate.exits.risk_control import boldest_safe_rung, images_needed, loss_bound
from edgesift.calibrate.exits.selection import LEAST_SAVING, Choice, Chooser, worth_asking
from edgesift.calibrate.exits.stage_selection import StageSelector
from edgesift.calibrate.exits.threshold_grid import first_stops, policy_ladder, where_stopped
from edgesift.calibrate.goal import Goal
from edgesift.calibrate.stage_logits import Answers
from edgesift.model import Array, Model, Policy, PolicyThreshold, Threshold
from edgesift.model.cascade import bare, with_only
from edgesift.model.policy import policy_macs

NOTE, _WEIGHT_NOTE = "auto", "policies' cost weight"
"""Keys in a model's notes."""


class Lesson(NamedTuple):
    """What policies learn from. The arrays go by the stages asked, the last one included."""

    probabilities: Array
    correct: Array
    costs: Array
    """Of an image that stops at each, as a share of the last stage's own."""
    cost_weight: float | None
    budget: float
    """On the mean of `costs`. It sets the weight if there is none."""


PolicyFitter: TypeAlias = Callable[[Lesson], tuple[list[Policy], float]]
"""Gives a policy for each early stage, and the weight that cost had."""


def with_stop_rules(
    model: Model, validation: Answers, calibration: Answers, goal: Goal, fit_policies: PolicyFitter | None
) -> tuple[Model, Answers, Answers]:
    """For a bare model with temperatures. It may lose stages or average them, so its answers change too."""
    prices, testers = Prices.of(model, goal), len(calibration.labels)
    prices.check_budget(model, goal)
    model = replace(
        model, notes={key: text for key, text in model.notes.items() if key not in (NOTE, _WEIGHT_NOTE)}
    )
    if len(model.stages) == 1:
        return model, validation, calibration
    kept = StageSelector(model, validation, prices).usable()
    model, validation, calibration = with_only(model, kept), validation.only(kept), calibration.only(kept)
    is_too_few = goal.is_promise and testers < images_needed(goal)
    asked = [] if is_too_few else worth_asking(model, validation, goal, prices, testers)
    kept = StageSelector(model, validation, prices).worth_keeping(asked)
    model, validation, calibration = with_only(model, kept), validation.only(kept), calibration.only(kept)
    if is_too_few:
        return _noted(model, _too_few(goal, testers)), validation, calibration
    if early := [kept.index(stage) for stage in asked]:
        stopping = with_averaging(model, early, validation, goal)
        chosen_on, tested_on = after_averaging(stopping, validation), after_averaging(stopping, calibration)
        if stopped := _stopping_at(early, stopping, chosen_on, tested_on, goal, prices, fit_policies):
            return stopped, chosen_on, tested_on
    # Never stopping early loses nothing, so falling back to it keeps the promise.
    return _noted(model, "never stops early, since no early stage earns its cost"), validation, calibration


def _stopping_at(
    early: list[int],
    model: Model,
    validation: Answers,
    calibration: Answers,
    goal: Goal,
    prices: Prices,
    fit_policies: PolicyFitter | None,
) -> Model | None:
    """None if stopping cannot be promised, or would save too little."""
    rows = [*early, len(model.stages) - 1]
    chooser = Chooser(model, validation, goal, prices, len(calibration.labels))
    choice, spent = chooser.thresholds(early), prices.spent(model, rows)
    rule: type[Threshold | PolicyThreshold] = Threshold
    sureness = calibration.confidences(model)[early]
    if fit_policies:
        whole = float(prices.alone(bare(model))[-1])
        with_policies = prices.spent(model, rows, policy_macs(len(model.classes)))
        model = _with_policies(model, validation, choice, goal, with_policies, whole, fit_policies)
        # A budget may leave no room even for the first policy.
        if goal.stop == "policy" and (goal.budget == "auto" or goal.budget >= with_policies[0]):
            scores, spent = validation.policy_scores(model)[early], with_policies
            ladder = policy_ladder(scores) if goal.cost_weight == "auto" else np.zeros((1, len(early)), "f4")
            choice, rule = chooser.on_ladder(early, scores, ladder, spent), PolicyThreshold
            sureness = calibration.policy_scores(model)[early]

    stops = first_stops(sureness, choice.ladder)
    lost = where_stopped(calibration.lost[rows], stops)
    if goal.is_promise:
        rung, bound = boldest_safe_rung(lost, goal), goal.max_loss
        if rung is None or spent[stops[rung]].mean() > (1 - LEAST_SAVING) * prices.alone(model)[-1]:
            return None
    else:
        rung = choice.rung
        if goal.min_accuracy != "auto":
            # The chosen rung is the luckiest of many on validation images. Fresh ones must bear it out.
            right = where_stopped(calibration.correct[rows], stops[: rung + 1])
            rung = _boldest_accurate_rung(right, calibration.correct[-1], goal.min_accuracy, goal.confidence)
        bound = loss_bound(int(lost[rung].sum()), lost.shape[1], goal.confidence)
    levels = dict(zip(early, choice.ladder[rung].tolist(), strict=True))
    stages = (
        replace(each, stop=rule(levels[k])) if k in levels else each for k, each in enumerate(model.stages)
    )
    promise = (
        f"with {100 * goal.confidence:g}% confidence, at most {_percent(bound)} of images lose a right "
        "answer by stopping early"
    )
    return _noted(replace(model, stages=tuple(stages)), promise)


def _boldest_accurate_rung(right: Array, last: Array, accuracy: float, confidence: float) -> int:
    """The last rung that loses, with a margin for chance, no more than the last stage has to spare.

    `right` is (rungs, images), and `last` the last stage's own row.
    """
    spare = max(last.sum() - accuracy * len(last), 0)
    margins = NormalDist().inv_cdf(confidence) * np.sqrt((right != last).sum(axis=1))
    return int(np.flatnonzero(last.sum() - right.sum(axis=1) + margins <= spare).max(initial=0))


def _with_policies(
    model: Model,
    validation: Answers,
    rival: Choice,
    goal: Goal,
    spent: Array,
    whole: float,
    fit: PolicyFitter,
) -> Model:
    """Unless the goal says what to spend, policies learn to spend as much as the thresholds do."""
    rows = [*rival.early, len(model.stages) - 1]
    policies, weight = fit(
        Lesson(
            np.stack([model.stages[k].probabilities(validation.logits[k]) for k in rows]),
            validation.correct[rows],
            spent / whole,
            None if goal.cost_weight == "auto" else goal.cost_weight,
            (rival.mean_cost if goal.budget == "auto" else goal.budget) / whole,
        )
    )
    own = dict(zip(rival.early, policies, strict=True))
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
