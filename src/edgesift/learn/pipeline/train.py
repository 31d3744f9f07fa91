"""Everything that `edgesift train` does, from labelled images to a saved, calibrated model."""

import os
import time
from dataclasses import replace
from pathlib import Path

from edgesift.calibrate import Precision, finish
from edgesift.calibrate.provenance import unknown_to
from edgesift.files import check_writable
from edgesift.images import Splits
from edgesift.images.data_files import data_files
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.cascade.policies import policy_fitter
from edgesift.learn.methods.distillation.teachers import SiftFile
from edgesift.learn.methods.grow_prune.phases import with_verdict
from edgesift.learn.models.registry import is_architecture, is_saved_model
from edgesift.learn.nn.device import best_device
from edgesift.learn.pipeline.auto_config import like_saved
from edgesift.learn.pipeline.inputs import read_inputs
from edgesift.learn.pipeline.job import Job, check_options
from edgesift.learn.pipeline.recipe import Recipe, load_recipe
from edgesift.learn.pipeline.results import Trained, compared, scored
from edgesift.learn.pipeline.run import train_networks
from edgesift.model import load_model, save_model


def train(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    unlabelled: str | os.PathLike[str] | None = None,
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
    teacher_model = load_model(str(recipe.teacher)) if is_saved_model(recipe.teacher) else None
    parents = [parent for parent in (teacher_model, start) if parent]
    grows = recipe.grow

    def usable(splits: Splits) -> Splits:
        splits = unknown_to(parents, splits)
        return splits.with_validation() if grows else splits

    more = None if unlabelled is None else Path(unlabelled)
    inputs = read_inputs(Path(data), more, recipe, seed, start or teacher_model, usable)
    recipe, student, preprocessing, splits = (
        inputs.recipe,
        inputs.student,
        inputs.preprocessing,
        inputs.splits,
    )
    teacher = None
    if teacher_model:
        teacher = SiftFile.of(str(recipe.teacher), teacher_model, preprocessing, splits.train.classes)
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
    if recipe.grow and (accuracy := trained.scores["slow"].validation) is not None:
        model = with_verdict(trained.model, float(recipe.accuracy), accuracy)
        trained = replace(trained, model=model)
        save_model(model, output)
    if start and splits.test:
        trained = compared(trained, start, inputs.dataset.at(start.preprocessing).test)
    state.checkpoint.remove()
    return trained
