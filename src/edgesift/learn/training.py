"""Everything that `edgesift train` does, from labelled images to a saved, calibrated model."""

import hashlib
import math
import os
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from torch import Tensor

from edgesift.calibrate import Precision, finish
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable
from edgesift.images import LabelledData, Splits, open_data
from edgesift.learn.batches import Batches
from edgesift.learn.checkpoint import Checkpoint
from edgesift.learn.finishing import Score, score, seconds_to_finish
from edgesift.learn.loop import Epochs, Seconds
from edgesift.learn.lowering import lower
from edgesift.learn.phases import make_phases, run_phases
from edgesift.learn.plan import (
    TWIN,
    Plan,
    batch_size,
    choose_preprocessing,
    default_minutes,
    make_plan,
    pretrained_name,
    training_speed,
)
from edgesift.learn.pretrained import Teacher, UnavailableError, pretrained_student
from edgesift.learn.progress import ProgressBar, note
from edgesift.learn.recipe import Recipe, load_recipe
from edgesift.learn.rounding import tune_int8
from edgesift.model import Model, Speed, load_model
from edgesift.preprocessing import Preprocessing

MAX_MINUTES = 100_000
MAX_SEED = 2**32 - 1
_LEAST_SHARE_FOR_TRAINING = 0.2
_SECONDS_TO_EXIT = 0.7  # Python is slow to shut PyTorch down.
_SKIPPED_TO_NAME = 10
_SHARE_FOR_REMEDIES = 0.07


@dataclass(frozen=True)
class Trained:
    model: Model
    """As loaded from the saved file."""
    splits: Splits
    scores: dict[Speed, Score]
    seconds: float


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
    student = pretrained_student(name, recipe.weights, shape, len(classes)) if name else None
    splits = _read(labelled, preprocessing, seed)
    count = len(splits.train)
    checkpoint = Checkpoint(_checkpoint_path(output, splits, preprocessing, recipe, minutes, precision, seed))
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
    features = _teacher_features(recipe, plan, batches, checkpoint)
    network, phases = make_phases(recipe, plan, shape, len(classes), seed, student, features)

    def lowered() -> Model:
        return lower(network, preprocessing, classes, batches.mean, batches.std)

    length: Epochs | Seconds
    if minutes is None or deadline is None:
        length = Epochs(float(recipe.epochs))
    else:
        reserve = seconds_to_finish(lowered(), splits, precision) + _SECONDS_TO_EXIT
        spent = sum(checkpoint.seconds(phase.name) for phase in phases)
        length = _time_to_train(deadline - reserve - time.monotonic(), spent, minutes)
    epochs = run_phases(phases, batches, splits, recipe, checkpoint, length)

    note("quantising, calibrating and scoring")
    notes: dict[str, str | int | float] = {
        "seed": seed,
        "training images": count,
        "student": name or f"scratch, width {plan.width}",
        "teacher": plan.teacher if plan.teacher == TWIN or features is not None else "none",
        "mirrored": "yes" if batches.mirror else "no",
        **{f"{name} epochs": value for name, value in epochs.items()},
    }
    model = replace(lowered(), notes=notes)
    # Few models need either remedy for int8, so their time comes out of the tenth by which a run may be late.
    spare = math.inf if minutes is None else 60 * minutes * _SHARE_FOR_REMEDIES
    tuning = Seconds(spare / 2) if minutes else Epochs(length.count * _SHARE_FOR_REMEDIES)
    tune = partial(tune_int8, original=model, batches=batches, length=tuning, callbacks=[ProgressBar("int8")])
    finish(model, splits, precision, output, tune, spare)
    scores = score(output, splits)
    checkpoint.remove()
    return Trained(load_model(output), splits, scores, time.monotonic() - started)


def _check_options(minutes: float | None, precision: str, seed: int) -> None:
    if minutes is not None and not 0 < minutes <= MAX_MINUTES:
        raise EdgesiftError(f"the minutes must be above 0 and at most {MAX_MINUTES}, not {minutes:g}")
    if precision not in get_args(Precision):
        raise EdgesiftError(f"the precision must be auto, int8 or float, not {precision!r}")
    if not 0 <= seed <= MAX_SEED:
        raise EdgesiftError(f"the seed must be 0 to {MAX_SEED}, not {seed}")


def _read(data: LabelledData, preprocessing: Preprocessing, seed: int) -> Splits:
    with closing(ProgressBar("reading")) as bar:
        splits = data.split(
            preprocessing, seed, lambda done, total: bar.show(done / total, f"{done:,} images")
        )
    for reason in splits.skipped[:_SKIPPED_TO_NAME]:
        note(f"skipped {reason}")
    if splits.skipped:
        note(f"skipped {len(splits.skipped):,} in all")
    for label in sorted(set(range(len(data.classes))) - set(splits.train.labels.tolist())):
        note(f"the class {data.classes[label]!r} has no training images, so the model will not learn it")
    return splits


def _teacher_features(recipe: Recipe, plan: Plan, batches: Batches, checkpoint: Checkpoint) -> Tensor | None:
    """A timm teacher's, worked out once and kept in the checkpoint."""
    if "features" not in checkpoint.state and plan.teacher not in ("", TWIN):
        try:
            teacher = Teacher(
                plan.teacher,
                recipe.teacher_weights,
                batches.images.pixels(slice(1)).shape[1:],
                batches.device,
            )
        except UnavailableError as error:
            if recipe.teacher != "auto":
                raise
            note(f"training without a teacher: {error}")
            checkpoint.state["features"] = None
        else:
            with closing(ProgressBar("teacher")) as bar:
                checkpoint.state["features"] = teacher.features(
                    batches.images, lambda share: bar.show(share, plan.teacher)
                )
    return checkpoint.state.get("features")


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
