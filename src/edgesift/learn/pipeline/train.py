"""Everything that `edgesift train` does, from labelled images to a saved, calibrated model."""

import os
import time
from dataclasses import replace
from pathlib import Path

from edgesift.calibrate import Precision, finish
from edgesift.calibrate.provenance import unknown_to
from edgesift.files import check_writable
from edgesift.images import open_data
from edgesift.images.data_files import data_files
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.cascade.policies import policy_fitter
from edgesift.learn.methods.distillation.teachers import SiftFile
from edgesift.learn.methods.grow_prune.phases import with_verdict
from edgesift.learn.models.registry import is_architecture, is_saved_model
from edgesift.learn.nn.device import best_device
from edgesift.learn.pipeline.auto_config import (
    choose_preprocessing,
    choose_student,
    like_saved,
    typical_shape,
)
from edgesift.learn.pipeline.dataset import note_unlearnable, read_splits, reading_progress
from edgesift.learn.pipeline.head_choice import needs_cells
from edgesift.learn.pipeline.job import Job, check_networks, check_options
from edgesift.learn.pipeline.recipe import Recipe, load_recipe
from edgesift.learn.pipeline.results import Trained, scored
from edgesift.learn.pipeline.run import train_networks
from edgesift.model import load_model, save_model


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
    typical, classes = typical_shape(recipe, labelled), labelled.classes
    student = choose_student(recipe, typical)
    preprocessing = choose_preprocessing(recipe, student, typical)
    check_networks(recipe, student, preprocessing, len(classes))
    teacher = None
    if is_saved_model(recipe.teacher):
        teacher = SiftFile.load(str(recipe.teacher), preprocessing, classes)
    parents = [parent for parent in (teacher.model if teacher else None, start) if parent]
    splits = unknown_to(parents, read_splits(labelled, preprocessing, seed, recipe.validation_images))
    note_unlearnable(splits)
    if not parents and needs_cells(recipe, student, typical, splits):
        recipe = recipe.model_copy(update={"head": "cells"})
        student = choose_student(recipe, typical)
        preprocessing = choose_preprocessing(recipe, student, typical)
        with reading_progress() as progress:
            splits = labelled.decoded_again(splits, preprocessing, progress)

    job = Job(
        recipe, preprocessing, splits, student, teacher, start, minutes, precision, seed, best_device(cpu)
    )
    state = train_networks(job, output, started)
    note("quantising, calibrating and scoring")
    policies = policy_fitter(recipe)
    finish(
        state.model, splits, precision, output, state.qat, state.seconds_for_int8, recipe, policies, parents
    )
    trained = scored(output, splits, started)
    if recipe.grow:
        model = with_verdict(trained.model, float(recipe.accuracy), trained.scores["slow"].validation)
        trained = replace(trained, model=model)
        save_model(model, output)
    state.checkpoint.remove()
    return trained
