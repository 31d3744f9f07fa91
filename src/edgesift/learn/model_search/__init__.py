"""Everything that `edgesift search` does: the best model for an accuracy or a time, within some minutes."""

import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgesift.calibrate import Goal
from edgesift.charts import linear_axis, log_axis, templates_of
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable, replacing
from edgesift.images import Splits
from edgesift.images.data_files import data_files
from edgesift.learn.engine.progress import note
from edgesift.learn.model_search.cascades import join
from edgesift.learn.model_search.metrics import Measured
from edgesift.learn.model_search.objective import Objective
from edgesift.learn.model_search.space import Candidate, described
from edgesift.learn.model_search.strategy import train_candidates
from edgesift.learn.model_search.subscription import Subscription
from edgesift.learn.model_search.trials import Trials
from edgesift.learn.models.registry import is_architecture, is_saved_model
from edgesift.learn.models.students import TimmCells
from edgesift.learn.nn.device import best_device
from edgesift.learn.pipeline.inputs import read_inputs
from edgesift.learn.pipeline.job import check_options, resume_path
from edgesift.learn.pipeline.recipe import Recipe, load_recipe
from edgesift.learn.pipeline.results import Trained, scored
from edgesift.learn.pipeline.time_budget import default_minutes
from edgesift.model import save_model
from edgesift.model.conformal.thresholds import DEFAULT_RECALL
from edgesift.runtime.profiling.latency_model import Device

_VALIDATION_IMAGES = 3000
_TIMES_A_TRAINING = 3
_KEYS = ("student", "weights", "teacher", "teacher_weights", "region", "head", "background")


@dataclass(frozen=True)
class Found:
    trained: Trained
    met: bool
    verdict: str
    winner: Measured
    tried: list[Measured]
    plot: Path


def search(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    accuracy: float | None = None,
    latency_us: float | None = None,
    want: Sequence[str] = (),
    excepted: Sequence[str] = (),
    recall: float | None = None,
    forward_at_most: float | None = None,
    unlabelled: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    profile: str | os.PathLike[str] | None = None,
    grow: bool = False,
    changes: Sequence[str] = (),
    seed: int = 0,
    cpu: bool = False,
    started: float | None = None,
) -> Found:
    """Save the model whose speed `auto` best serves the goal, and beside it a plot of all that was tried.

    With classes to `want`, or all but the `excepted`, it goes by the share of other frames that such a
    subscription would get. `profile` is a file from `bench --profile`, whose times then count. `changes`,
    such as "student=scratch", choose the first network and its teacher. The same call resumes a search.
    """
    started = time.monotonic() if started is None else started
    objective, output = Objective(accuracy, latency_us), Path(output)
    if want or excepted or recall is not None or forward_at_most is not None:
        objective = _for_subscription(objective, want, excepted, recall, forward_at_most)
    plot = output.with_name(f"{output.stem}.frontier.svg")
    check_options(minutes, "auto", seed)
    device = Device.load(Path(profile)) if profile else None
    goal = Goal(cost="time", profile=os.fspath(profile or ""))
    recipe = _recipe_with(changes).model_copy(update={"profile": goal.profile})
    inputs = *data_files(Path(data)), *recipe.inputs
    for path in (output, plot):
        check_writable(path, *inputs)

    def usable(splits: Splits) -> Splits:
        splits = splits.with_validation()
        if objective.subscription:
            objective.subscription.check(splits.validation)
        return splits

    more = None if unlabelled is None else Path(unlabelled)
    read = read_inputs(Path(data), more, recipe, seed, None, usable)
    student, preprocessing, splits = read.student, read.preprocessing, read.splits
    if minutes is None:
        minutes = _TIMES_A_TRAINING * default_minutes(len(splits.train), student)
        note(f"searching for {minutes:g} minutes; --minutes sets another time")

    parts = splits.train, splits.validation, splits.calibration
    folder = resume_path(output, "search", parts, objective, minutes, device, grow, tuple(changes), seed)
    folder.mkdir(exist_ok=True)
    trials = Trials(folder, read.dataset, recipe, objective.subscription, seed, best_device(cpu))
    name, has_cells = described(student.name, 0, preprocessing), isinstance(student, TimmCells)
    first = Candidate(name, student.name, 0, preprocessing, has_cells=has_cells)
    train_candidates(trials, first, objective, 60 * minutes, grow, started)
    winner, joined = join(trials, objective, goal, 60 * minutes)

    met = objective.is_met(winner.accuracy, winner.microseconds)
    where = "as predicted for the device" if device else "on this machine"
    verdict = f"met {objective}:" if met else f"missed {objective}: the nearest has"
    verdict += f" {winner.accuracy:.1%}{winner.unit} on {len(winner.correct):,} validation images,"
    verdict += f" in {winner.microseconds:,.1f} µs {where}"
    save_model(replace(winner.model, notes={"seed": seed, "target": verdict, **winner.model.notes}), output)
    networks = [trial.measured for trial in trials.done]
    with replacing(plot) as file:
        file.write(frontier_svg(networks, joined, winner, objective).encode())
    trained = scored(output, trials.splits(winner.model.preprocessing), started)
    shutil.rmtree(folder)
    return Found(trained, met, verdict, winner, [*networks, *joined], plot)


def _for_subscription(
    objective: Objective,
    want: Sequence[str],
    excepted: Sequence[str],
    recall: float | None,
    share: float | None,
) -> Objective:
    if bool(want) == bool(excepted):
        raise EdgesiftError("a subscription needs either the classes wanted or those excepted")
    if objective != Objective():
        raise EdgesiftError("a subscription takes the place of an accuracy or a latency")
    if share is not None and not 0 <= share < 1:
        raise EdgesiftError(f"the most to forward is a share, such as 0.2 for 20%, not {share:g}")
    subscription = Subscription(
        tuple(want or excepted), not want, DEFAULT_RECALL if recall is None else recall
    )
    return Objective(None if share is None else 1 - share, subscription=subscription)


def _recipe_with(changes: Sequence[str]) -> Recipe:
    for change in changes:
        if change.partition("=")[0].strip() not in _KEYS:
            raise EdgesiftError(f"search takes only the keys {', '.join(_KEYS)}, not {change!r}")
    recipe = load_recipe(changes=[*changes, f"validation_images={_VALIDATION_IMAGES}"])
    if any(map(is_saved_model, recipe.inputs)) or (recipe.weights and is_architecture(recipe.student)):
        raise EdgesiftError("search takes files only of timm's networks: use train to build on a .sift file")
    return recipe


def frontier_svg(
    networks: Sequence[Measured], joined: Sequence[Measured], winner: Measured, aim: Objective
) -> str:
    """Accuracy against latency for every model of a search, with their Pareto front."""
    everything = sorted([*networks, *joined], key=lambda each: (each.microseconds, -each.accuracy))
    times = [each.microseconds for each in everything] + ([aim.latency_us] if aim.latency_us else [])
    percents = [100 * each.accuracy for each in everything] + ([100 * aim.accuracy] if aim.accuracy else [])
    front: list[Measured] = []
    for each in everything:
        if not front or each.accuracy > front[-1].accuracy:
            front.append(each)
    template = templates_of(__package__).get_template("frontier.svg")
    return template.render(
        across=log_axis(min(times) / 1.1, max(times) * 1.1),
        up=linear_axis(max(0, min(percents) - 0.5), min(100, max(percents) + 0.5)),
        networks=networks,
        joined=joined,
        front=front,
        winner=winner,
        objective=aim,
    )
