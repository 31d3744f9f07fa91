"""Everything that `edgesift train` does, from labelled images to a saved, calibrated model."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import get_args

from edgesift.calibrate import Precision
from edgesift.calibrate.provenance import unknown_to
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable
from edgesift.images import open_data
from edgesift.images.data_files import data_files
from edgesift.learn.engine.cpu_tuning import best_device
from edgesift.learn.methods.distillation.teachers import saved_teacher
from edgesift.learn.methods.grow_prune.phases import with_verdict
from edgesift.learn.models.registry import is_architecture, is_saved_model
from edgesift.learn.models.timm import pretrained_student
from edgesift.learn.models.trainables import check_networks
from edgesift.learn.pipeline.auto_config import choose_preprocessing, like_saved, pretrained_name
from edgesift.learn.pipeline.build import Given
from edgesift.learn.pipeline.dataset import check_seed, note_unlearnable, read_splits
from edgesift.learn.pipeline.recipe import Recipe, load_recipe
from edgesift.learn.pipeline.results import Trained, scored
from edgesift.learn.pipeline.run import Job, run_job
from edgesift.model import load_model, save_model
from edgesift.runtime import load

MAX_MINUTES = 100_000


def train(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    minutes: float | None = None,
    precision: Precision = "auto",
    seed: int = 0,
    cpu: bool = False,
    started: float | None = None,
) -> Trained:
    """Train, quantise, calibrate, save and score, with progress on standard error.

    `minutes` covers all of it, from now or from `started`, an earlier `time.monotonic()`. The same call
    resumes a run that was cut short.
    """
    started = time.monotonic() if started is None else started
    recipe, output = recipe or load_recipe(), Path(output)
    check_options(minutes, precision, seed)
    check_writable(output, *data_files(Path(data)), *recipe.inputs)
    start = None
    if is_saved_model(recipe.weights) or (recipe.weights and is_architecture(recipe.student)):
        start = load_model(recipe.weights)
        recipe = like_saved(recipe, start)
    labelled = open_data(data)
    typical, classes = labelled.typical_shape(), labelled.classes
    preprocessing, name = choose_preprocessing(typical, recipe), pretrained_name(recipe, typical)
    shape = preprocessing.shape
    check_networks(recipe, preprocessing)
    student = pretrained_student(name, recipe.weights, shape, len(classes)) if name else None
    teacher = saved_teacher(recipe, preprocessing, classes)
    parents = [parent for parent in (teacher, start) if parent]
    splits = unknown_to(parents, read_splits(labelled, preprocessing, seed, recipe.validation_images))
    note_unlearnable(splits)
    given = Given(student, load(teacher) if teacher else None, start)
    job = Job(recipe, preprocessing, splits, given, parents, minutes, precision, seed, best_device(cpu))
    learned = run_job(job, output, started)
    trained = scored(output, splits, started)
    if recipe.grow:
        trained = replace(
            trained, model=with_verdict(trained.model, recipe, trained.scores["slow"].validation)
        )
        save_model(trained.model, output)
    learned.checkpoint.remove()
    return trained


def check_options(minutes: float | None, precision: str, seed: int) -> None:
    if minutes is not None and not 0 < minutes <= MAX_MINUTES:
        raise EdgesiftError(f"the minutes must be above 0 and at most {MAX_MINUTES}, not {minutes:g}")
    if precision not in get_args(Precision):
        raise EdgesiftError(f"the precision must be auto, int8 or float, not {precision!r}")
    check_seed(seed)
