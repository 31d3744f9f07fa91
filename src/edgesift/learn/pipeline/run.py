"""One recipe on images that are read and split already: plan, train, quantise, calibrate and save."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from edgesift.calibrate import Goal, Precision, finish
from edgesift.calibrate.cost_model import Prices
from edgesift.images import Splits
from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.cpu_tuning import keep_freed_memory
from edgesift.learn.engine.loop import Epochs, Seconds
from edgesift.learn.engine.phase import run_phases
from edgesift.learn.engine.progress import ProgressBar, note
from edgesift.learn.methods.cascade.policies import policy_fitter
from edgesift.learn.methods.distillation.teachers import teacher_features
from edgesift.learn.methods.qat import tune_int8
from edgesift.learn.models.registry import OF_ANY_WIDTH
from edgesift.learn.pipeline.auto_config import (
    Plan,
    batch_size,
    default_minutes,
    make_plan,
    student_name,
    training_speed,
)
from edgesift.learn.pipeline.build import Course, Given
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.learn.pipeline.results import rehearsal, seconds_to_finish
from edgesift.model import Model
from edgesift.preprocessing import Preprocessing

_LEAST_SHARE_FOR_TRAINING = 0.2
_SECONDS_TO_EXIT = 0.7  # Python is slow to shut PyTorch down.
_SHARE_FOR_REMEDIES = 0.07


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    preprocessing: Preprocessing
    splits: Splits
    given: Given
    parents: Sequence[Model]
    """The saved models among what is given."""
    minutes: float | None
    precision: Precision
    seed: int
    device: torch.device


@dataclass(frozen=True)
class Learned:
    """What another job could start from."""

    weights: dict[str, Tensor]
    features: Tensor | None
    width: int
    overhead: float
    """The seconds from the job's start to its end that were not training."""
    checkpoint: Checkpoint
    """To remove once the caller has no more to save."""


def run_job(job: Job, output: Path, started: float) -> Learned:
    """The minutes count from `started`, a `time.monotonic()`. The same call resumes a run."""
    recipe, preprocessing, splits, given = job.recipe, job.preprocessing, job.splits, job.given
    minutes, precision, seed, student = job.minutes, job.precision, job.seed, given.student
    shape, classes = preprocessing.shape, len(splits.train.classes)
    keep_freed_memory()
    count, began = len(splits.train), time.monotonic()
    # Without the goal, so that a run whose budget is refused in the end can be finished with another.
    settings = preprocessing, recipe.model_dump(exclude=set(Goal.model_fields)), minutes, precision, seed
    checkpoint = Checkpoint(_checkpoint_path(output, splits, *settings))
    batches = Batches(
        splits.train,
        batch_size(recipe, count, shape, bool(student)),
        recipe.shift,
        recipe.mirror is True,
        seed,
        job.device,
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
            work = training_speed(shape, classes, batches.device) * max(0, deadline - time.monotonic())
        checkpoint.state["plan"] = asdict(
            make_plan(recipe, shape, classes, count, work, student.blocks if student else None)
        )
    plan = Plan(**checkpoint.state["plan"])
    if given.teacher is None:
        given = replace(given, teacher=teacher_features(recipe, plan, batches, checkpoint))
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
    training = time.monotonic()
    epochs = run_phases(course.phases, batches, checkpoint, length)
    training = time.monotonic() - training

    note("quantising, calibrating and scoring")
    notes = _notes(job, given, plan, batches, epochs)
    model = replace(course.ensemble.lowered(), notes=notes, rounds=course.nest.rounds if course.nest else ())
    # Few models need either remedy for int8, so their time comes out of the tenth by which a run may be late.
    spare = math.inf if minutes is None else 60 * minutes * _SHARE_FOR_REMEDIES
    tuning = Seconds(spare / 2) if minutes else Epochs(length.count * _SHARE_FOR_REMEDIES)
    tune = partial(tune_int8, original=model, batches=batches, length=tuning, callbacks=[ProgressBar("int8")])
    finish(model, splits, precision, output, tune, spare, recipe, policy_fitter(recipe, classes), job.parents)
    features = given.teacher if isinstance(given.teacher, Tensor) else None
    return Learned(
        course.ensemble.student.state_dict(),
        features,
        plan.width,
        time.monotonic() - began - training,
        checkpoint,
    )


def _notes(
    job: Job, given: Given, plan: Plan, batches: Batches, epochs: dict[str, float]
) -> dict[str, str | int | float]:
    recipe, student = job.recipe, given.student
    taught = given.teacher is not None or "teacher" in epochs
    return {
        "seed": job.seed,
        "training images": len(job.splits.train),
        "student": student.name if student else _described(student_name(recipe), plan),
        "teacher": Path(plan.teacher).name if taught else "none",
        **({"started from": Path(recipe.weights).name} if given.start else {}),
        **({"members": ", ".join(recipe.members)} if recipe.members else {}),
        "mirrored": "yes" if batches.mirror else "no",
        **{f"{name} epochs": value for name, value in epochs.items()},
    }


def _described(student: str, plan: Plan) -> str:
    """As `like_saved` reads it."""
    return f"{student}, width {plan.width}" if student in OF_ANY_WIDTH else student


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
