"""Everything that `edgesift train` does, from labelled images to a saved, calibrated model."""

import hashlib
import math
import os
import time
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from edgesift.calibrate import Goal, Precision, finish
from edgesift.calibrate.origin import unknown_to
from edgesift.calibrate.prices import Prices
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable
from edgesift.images import Splits, open_data
from edgesift.learn.architectures import OF_ANY_WIDTH
from edgesift.learn.batches import Batches
from edgesift.learn.checkpoint import Checkpoint
from edgesift.learn.course import Course, Given
from edgesift.learn.devices import keep_freed_memory
from edgesift.learn.ensemble import check_networks
from edgesift.learn.finishing import Trained, rehearsal, scored, seconds_to_finish
from edgesift.learn.loop import Epochs, Seconds
from edgesift.learn.phases import run_phases
from edgesift.learn.plan import (
    Plan,
    batch_size,
    choose_preprocessing,
    default_minutes,
    make_plan,
    pretrained_name,
    student_name,
    training_speed,
)
from edgesift.learn.policies import policy_fitter
from edgesift.learn.pretrained import pretrained_student
from edgesift.learn.progress import ProgressBar, note
from edgesift.learn.pruning.applying import with_verdict
from edgesift.learn.reading import check_seed, read_splits
from edgesift.learn.recipe import Recipe, load_recipe
from edgesift.learn.rounding import tune_int8
from edgesift.learn.teachers import saved_teacher, teacher_features
from edgesift.model import load_model, save_model
from edgesift.runtime import load

MAX_MINUTES = 100_000
_LEAST_SHARE_FOR_TRAINING = 0.2
_SECONDS_TO_EXIT = 0.7  # Python is slow to shut PyTorch down.
_SHARE_FOR_REMEDIES = 0.07


def train(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    minutes: float | None = None,
    precision: Precision = "auto",
    seed: int = 0,
    started: float | None = None,
) -> Trained:
    """Train, quantise, calibrate, save and score, with progress on standard error.

    `minutes` covers all of it, from now or from `started`, an earlier `time.monotonic()`. The same call
    resumes a run that was cut short.
    """
    started = time.monotonic() if started is None else started
    recipe, output = recipe or load_recipe(), Path(output)
    _check_options(minutes, precision, seed)
    check_writable(output)
    labelled = open_data(data)
    typical, classes = labelled.typical_shape(), labelled.classes
    preprocessing, name = choose_preprocessing(typical, recipe), pretrained_name(recipe, typical)
    shape = preprocessing.shape
    check_networks(recipe, preprocessing)
    student = pretrained_student(name, recipe.weights, shape, len(classes)) if name else None
    teacher = saved_teacher(recipe, preprocessing, classes)
    start = load_model(recipe.weights) if recipe.weights and not student else None
    parents = [parent for parent in (teacher, start) if parent]
    splits = unknown_to(parents, read_splits(labelled, preprocessing, seed, recipe.validation_images))
    for label in sorted(set(range(len(classes))) - set(splits.train.labels.tolist())):
        note(f"the class {classes[label]!r} has no training images, so the model will not learn it")
    keep_freed_memory()
    count = len(splits.train)
    # Without the goal, so that a run whose budget is refused in the end can be finished with another.
    job = preprocessing, recipe.model_dump(exclude=set(Goal.model_fields)), minutes, precision, seed
    checkpoint = Checkpoint(_checkpoint_path(output, splits, *job))
    batches = Batches(
        splits.train,
        batch_size(recipe, count, shape, bool(student)),
        recipe.shift,
        recipe.mirror is True,
        seed,
        normalisation=(student.mean, student.std) if student else None,
    )

    deadline = None
    if minutes is not None:
        deadline = started + 60 * minutes
    elif recipe.epochs == "auto":
        # Nobody asked for this limit, so slow reading must not eat it.
        minutes = default_minutes(count, bool(student))
        deadline = time.monotonic() + 60 * minutes
        note(f"training for {minutes:g} minutes; --minutes sets another time")

    if checkpoint.state:
        note("resuming from a checkpoint")
    else:
        work = None
        if deadline is not None:
            work = training_speed(shape, len(classes), batches.device) * max(0, deadline - time.monotonic())
        checkpoint.state["plan"] = asdict(
            make_plan(recipe, shape, len(classes), count, work, student.blocks if student else None)
        )
    plan = Plan(**checkpoint.state["plan"])
    given = Given(
        student, load(teacher) if teacher else teacher_features(recipe, plan, batches, checkpoint), start
    )
    course = Course(recipe, plan, given, preprocessing, splits, batches, checkpoint, precision)
    if recipe.budget != "auto" and recipe.keep == 1 and not recipe.grow:
        untrained = course.ensemble.stand_in()
        untrained = untrained if precision == "float" else rehearsal(untrained, splits)
        Prices.of(untrained, recipe).check_budget(untrained, recipe)

    length: Epochs | Seconds
    if minutes is None or deadline is None:
        length = Epochs(float(recipe.epochs))
    else:
        reserve = seconds_to_finish(course.ensemble.stand_in(), splits, precision) + _SECONDS_TO_EXIT
        spent = sum(checkpoint.seconds(phase.name) for phase in course.phases)
        length = _time_to_train(deadline - reserve - time.monotonic(), spent, minutes)
    epochs = run_phases(course.phases, batches, checkpoint, length)

    note("quantising, calibrating and scoring")
    taught = given.teacher is not None or "teacher" in epochs
    notes: dict[str, str | int | float] = {
        "seed": seed,
        "training images": count,
        "student": name or _described(student_name(recipe), plan),
        "teacher": Path(plan.teacher).name if taught else "none",
        **({"started from": Path(recipe.weights).name} if start else {}),
        **({"members": ", ".join(recipe.members)} if recipe.members else {}),
        "mirrored": "yes" if batches.mirror else "no",
        **{f"{name} epochs": value for name, value in epochs.items()},
    }
    model = replace(course.ensemble.lowered(), notes=notes, rounds=course.nest.rounds if course.nest else ())
    # Few models need either remedy for int8, so their time comes out of the tenth by which a run may be late.
    spare = math.inf if minutes is None else 60 * minutes * _SHARE_FOR_REMEDIES
    tuning = Seconds(spare / 2) if minutes else Epochs(length.count * _SHARE_FOR_REMEDIES)
    tune = partial(tune_int8, original=model, batches=batches, length=tuning, callbacks=[ProgressBar("int8")])
    finish(
        model, splits, precision, output, tune, spare, recipe, policy_fitter(recipe, len(classes)), parents
    )
    trained = scored(output, splits, started)
    if recipe.grow:
        trained = replace(
            trained, model=with_verdict(trained.model, recipe, trained.scores["slow"].validation)
        )
        save_model(trained.model, output)
    checkpoint.remove()
    return trained


def _described(student: str, plan: Plan) -> str:
    return f"{student}, width {plan.width}" if student in OF_ANY_WIDTH else student


def _check_options(minutes: float | None, precision: str, seed: int) -> None:
    if minutes is not None and not 0 < minutes <= MAX_MINUTES:
        raise EdgesiftError(f"the minutes must be above 0 and at most {MAX_MINUTES}, not {minutes:g}")
    if precision not in get_args(Precision):
        raise EdgesiftError(f"the precision must be auto, int8 or float, not {precision!r}")
    check_seed(seed)


def _time_to_train(available: float, spent: float, minutes: float) -> Seconds:
    """What is left of the time for training, after an earlier run `spent` some."""
    least = _LEAST_SHARE_FOR_TRAINING * 60 * minutes
    if available < least:
        note(f"{minutes:g} minutes is too short for this data on this machine, so the run will take longer")
    return Seconds(max(max(available, least) - spent, 1.0 if spent else 0.0))


def _checkpoint_path(output: Path, splits: Splits, *settings: object) -> Path:
    """Beside the output, and named for the job, so that no other job resumes from it or overwrites it."""
    digest = hashlib.sha256(repr((version("edgesift"), output.name, splits.train.classes, settings)).encode())
    for images in (splits.train, splits.validation):
        digest.update(images.fingerprints.tobytes() + images.labels.tobytes())
    return output.with_name(f"{output.name[:50]}.{digest.hexdigest()[:12]}.checkpoint")
