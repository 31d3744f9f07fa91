"""Training one job's networks, up to a float model. Quantising and calibrating are the caller's."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from edgesift.calibrate import Goal
from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.mixed_precision import Tuner
from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.cpu_tuning import keep_freed_memory
from edgesift.learn.engine.loop import Epochs, Seconds
from edgesift.learn.engine.phase import run_phases
from edgesift.learn.engine.progress import ProgressBar, note
from edgesift.learn.methods.distillation.teachers import images_taught
from edgesift.learn.methods.qat import tune_int8
from edgesift.learn.models.students import TimmCells
from edgesift.learn.models.trainables import dummy_int8
from edgesift.learn.pipeline.auto_config import ResolvedRecipe, resolve
from edgesift.learn.pipeline.build import build_networks, build_phases
from edgesift.learn.pipeline.job import Job, resume_path
from edgesift.learn.pipeline.time_budget import default_minutes, seconds_to_finish, time_to_train
from edgesift.model import Model

_SHARE_FOR_INT8 = 0.07
"""For QAT and the mixed-precision search. Few models need either, so it comes on top of the minutes."""


@dataclass(frozen=True)
class TrainingState:
    model: Model
    """In float, and not calibrated."""
    recipe: ResolvedRecipe
    weights: dict[str, Tensor]
    """The student's, for another job to start from."""
    qat: Tuner
    seconds_for_int8: float
    overhead: float
    """The seconds that were not training."""
    checkpoint: Checkpoint
    """To remove once the caller has no more to save."""


def train_networks(job: Job, output: Path, started: float) -> TrainingState:
    """The minutes count from `started`, a `time.monotonic()`. The same call resumes a run."""
    keys, splits, began = job.recipe, job.splits, time.monotonic()
    keep_freed_memory()
    # Without the goal, so that a run whose budget is refused in the end can be finished with another.
    settings = job.preprocessing, keys.model_dump(exclude=set(Goal.model_fields)), job.minutes, job.precision
    checkpoint = Checkpoint(
        resume_path(output, "checkpoint", (splits.train, splits.validation), settings, job.seed)
    )
    minutes = job.minutes
    if minutes is None and keys.epochs == "auto":
        # Nobody asked for this limit, so slow reading must not eat it.
        minutes, started = default_minutes(len(splits.train), job.student), time.monotonic()
        note(f"training for {minutes:g} minutes; --minutes sets another time")
    deadline = started + 60 * minutes if minutes else math.inf
    if checkpoint.state:
        note("resuming from a checkpoint")

    recipe = resolve(job, deadline, checkpoint)
    torch.manual_seed(job.seed)
    student = recipe.student.build(job.preprocessing.shape, len(splits.train.classes))
    augmentation, normalisation = (keys.shift, keys.mirror is True), recipe.student.normalisation()
    taught = images_taught(recipe.teacher, splits.train)
    if len(taught) < len(splits.train):
        why = "the teacher had no time for them" if recipe.teacher else "there is no teacher"
        note(f"left out {len(splits.train) - len(taught):,} unlabelled images, since {why}")
    batches = Batches(taught, recipe.batch_size, *augmentation, job.seed, job.device, normalisation)
    batches.swaps_edges = isinstance(recipe.student, TimmCells)
    networks = build_networks(job, recipe, student, batches)
    methods, phases = build_phases(job, recipe, networks, batches, checkpoint)
    if keys.budget != "auto" and keys.keep == 1 and not keys.grow:
        untrained = networks.with_random_weights()
        untrained = untrained if job.precision == "float" else dummy_int8(untrained, splits)
        CostModel.of(untrained, keys).check_budget(untrained, keys)

    length: Epochs | Seconds
    if minutes:
        reserve = seconds_to_finish(networks.with_random_weights(), job)
        spent = sum(checkpoint.seconds(phase.name) for phase in phases)
        length = time_to_train(deadline - reserve - time.monotonic(), spent, minutes)
        length = replace(length, most_epochs=recipe.student.defaults.most_epochs)
    else:
        length = Epochs(float(keys.epochs))
    overhead = time.monotonic() - began
    epochs = run_phases(phases, batches, checkpoint, length)
    for method in methods:
        networks = method.result(networks)
    background = None if keys.background == "auto" else keys.background
    model = replace(networks.lowered(), notes=_notes(job, recipe, batches, epochs), background=background)

    spare = 60 * minutes * _SHARE_FOR_INT8 if minutes else math.inf
    tuning = Seconds(spare / 2) if minutes else Epochs(length.count * _SHARE_FOR_INT8)
    qat = partial(tune_int8, original=model, batches=batches, length=tuning, callbacks=[ProgressBar("int8")])
    return TrainingState(model, recipe, student.state_dict(), qat, spare, overhead, checkpoint)


def _notes(
    job: Job, recipe: ResolvedRecipe, batches: Batches, epochs: dict[str, float]
) -> dict[str, str | int | float]:
    return {
        "seed": job.seed,
        "training images": len(batches.images),
        "student": recipe.student.title,
        "teacher": Path(recipe.teacher.name).name if recipe.teacher else "none",
        **({"started from": Path(recipe.keys.weights).name} if isinstance(job.start, Model) else {}),
        **({"members": ", ".join(recipe.keys.members)} if recipe.keys.members else {}),
        "mirrored": "yes" if batches.mirror else "no",
        **{f"{name} epochs": value for name, value in epochs.items()},
    }
