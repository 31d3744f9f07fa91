"""From a search's trained networks to finished models: each alone with its exits, or several as a cascade."""

import time
from dataclasses import replace

from edgesift.calibrate import Goal, calibrate
from edgesift.calibrate.cost_model import BudgetError, CostModel
from edgesift.calibrate.familiarity import with_familiarity
from edgesift.calibrate.provenance import with_provenance
from edgesift.errors import ModelError
from edgesift.learn.engine.progress import note
from edgesift.learn.model_search.metrics import Measured, measure, measure_for
from edgesift.learn.model_search.objective import Objective
from edgesift.learn.model_search.strategy import most_accurate, ranked
from edgesift.learn.model_search.trials import Trial, Trials
from edgesift.model import Model
from edgesift.model.cascade import cascade_of, mirrored, with_only, without_calibration

_ACCURACY_TOLERANCE = 0.02
"""A network this far short may still meet the target, averaged with others and with its mirror image."""
_TRIES_AT_A_BUDGET, _BUDGET_MARGIN = 3, 0.96
_ENDS, _ENDS_IF_UNMET = 0.985, 1.085
"""Shares of the whole time. Meeting the goal is worth the tenth by which a run may be late."""


def join(trials: Trials, objective: Objective, goal: Goal, seconds: float) -> tuple[Measured, list[Measured]]:
    """The model that best serves the objective on validation images, and all that were made.

    `seconds` is the time for the whole search.
    """
    asked, best = objective, most_accurate(trials)
    member_lists = _member_lists(trials, best, objective)
    made: list[Measured] = []
    started = time.monotonic()
    if objective.latency_us is None:
        made.append(_finished(trials, member_lists[0], Objective(1.0), goal))
        reached = max(made[0].accuracy, best.measured.accuracy)
        objective = objective.with_margin(reached, len(best.measured.correct))
    for members in member_lists:
        made.append(_finished(trials, members, objective, goal))
        is_met = any(asked.is_met(each.accuracy, each.microseconds) for each in made)
        after_next = trials.spent + (time.monotonic() - started) * (1 + 1 / len(made))
        if after_next > (_ENDS if is_met else _ENDS_IF_UNMET) * seconds:
            break

    def sort_key(each: Measured) -> tuple[float, float]:
        return objective.sort_key(each.accuracy, each.microseconds)

    # Each network without its exits is on the plot, so none of those may beat the winner unseen.
    plain = min(trials.done, key=lambda trial: sort_key(trial.measured))
    if sort_key(plain.measured) < min(map(sort_key, made)):
        made.append(_finished(trials, [plain], objective, goal))
    return min(made, key=sort_key), made


def _member_lists(trials: Trials, best: Trial, objective: Objective) -> list[list[Trial]]:
    """Each ends in a network that may be accurate enough, after the cheaper ones that would help it most."""
    floor = min(objective.accuracy or 1, best.measured.accuracy) - _ACCURACY_TOLERANCE
    others = [each for each in reversed(trials.done) if each is not best and each.measured.accuracy >= floor]
    newest = [] if trials.done[-1] in (best, *others) else [trials.done[-1]]
    member_lists = []
    for last in (best, *others, *newest):
        cheaper = [
            each for each in trials.done if each.measured.microseconds < 0.8 * last.measured.microseconds
        ]
        earlier = ranked(cheaper, last, objective)
        smallest = [
            each for each in earlier if each.measured.microseconds < earlier[0].measured.microseconds / 2
        ]
        member_lists.append([*smallest[:1], *earlier[:1], last])
    return member_lists + [members[1:] for members in member_lists if len(members) > 1]


def _finished(trials: Trials, members: list[Trial], objective: Objective, goal: Goal) -> Measured:
    models = {f"trial {trial.number}": trial.measured.model for trial in members}
    last = members[-1].measured.model
    if last.notes["mirrored"] == "yes":
        models["the last, mirrored"] = mirrored(last)
    try:
        model = cascade_of(models)
    except ModelError:  # Their inputs do not fit together.
        return _finished(trials, members[1:], objective, goal)
    name = " → ".join(f"trial {trial.number}" for trial in members)
    networks = {f"trial {trial.number}": trial.candidate.name for trial in members}
    rounds = last.rounds if len(members) == 1 else ()
    model = replace(model, notes={"members": name, **networks}, rounds=rounds)
    if trials.subscription:
        measured = _calibrated(trials, name, model, goal)
    elif objective.latency_us is None:
        goal = goal.model_copy(update={"min_accuracy": objective.accuracy})
        measured = _calibrated(trials, name, model, goal)
    else:
        # The layers' own times leave out the call and the caches, so a budget may need a second look.
        budget = _BUDGET_MARGIN * objective.latency_us
        for _ in range(_TRIES_AT_A_BUDGET):
            measured = _within(trials, name, model, budget, goal)
            if measured.microseconds <= objective.latency_us or len(measured.model.stages) == 1:
                break
            budget *= _BUDGET_MARGIN * objective.latency_us / measured.microseconds
    note(f"joined {measured}")
    return measured


def _within(trials: Trials, name: str, model: Model, budget: float, goal: Goal) -> Measured:
    try:
        return _calibrated(trials, name, model, goal.model_copy(update={"budget": budget}))
    except BudgetError:
        quickest = int(CostModel.of(model, goal).alone(model).argmin())
        return _calibrated(trials, name, with_only(without_calibration(model), [quickest]), goal)


def _calibrated(trials: Trials, name: str, model: Model, goal: Goal) -> Measured:
    splits = trials.splits(model.preprocessing)
    model = calibrate(model, splits.validation, splits.calibration, goal)
    model = with_provenance(with_familiarity(model, splits), splits)
    if trials.subscription:
        return measure_for(trials.subscription, name, model, splits.validation, goal)
    return measure(name, model, splits.validation, "auto", goal)
