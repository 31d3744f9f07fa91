"""From the data on disk to a student, its input and the splits: the first steps of `train` and `search`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.images import Splits, open_data
from edgesift.images.unlabelled import unlabelled_files
from edgesift.learn.models.students import Student, TimmCells
from edgesift.learn.pipeline.auto_config import choose_preprocessing, choose_student, typical_shape
from edgesift.learn.pipeline.dataset import Dataset, note_unlearnable, read_splits
from edgesift.learn.pipeline.head_choice import input_for_cells, needs_cells
from edgesift.learn.pipeline.job import check_networks
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Model
from edgesift.preprocessing import Preprocessing


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe
    """With its head chosen."""
    student: Student
    preprocessing: Preprocessing
    dataset: Dataset

    @property
    def splits(self) -> Splits:
        return self.dataset.at(self.preprocessing)


def read_inputs(
    data: Path,
    unlabelled: Path | None,
    recipe: Recipe,
    seed: int,
    parent: Model | None,
    edited: Callable[[Splits], Splits],
) -> Inputs:
    """A `parent`, a saved model to start or learn from, leaves no choice of head or size."""
    if unlabelled and recipe.together:
        raise EdgesiftError("members that train together need a label for every image")
    labelled, files = open_data(data), unlabelled_files(unlabelled) if unlabelled else []
    typical = typical_shape(recipe, labelled)
    student = choose_student(recipe, typical)
    preprocessing = choose_preprocessing(recipe, student, typical)
    if parent and isinstance(student, TimmCells) and recipe.size == "auto":
        height, width, _ = parent.preprocessing.shape
        preprocessing = replace(preprocessing, height=height, width=width)
    check_networks(recipe, student, preprocessing, len(labelled.classes))
    splits = edited(read_splits(labelled, preprocessing, seed, recipe.validation_images))
    note_unlearnable(splits)
    dataset = Dataset(labelled, preprocessing, splits)
    if not parent and needs_cells(recipe, student, typical, splits):
        recipe = recipe.model_copy(update={"head": "cells"})
        student = choose_student(recipe, typical)
    if not parent and isinstance(student, TimmCells):
        preprocessing = input_for_cells(recipe, student, typical, dataset.at)
    return Inputs(recipe, student, preprocessing, dataset.with_unlabelled(files, preprocessing))
