"""Choosing between the pooled head and the dense one, which needs four times the pixels."""

import numpy as np
import torch
from torch import Tensor

from edgesift.calibrate.familiarity import is_fixed_camera
from edgesift.images import LabelledImages, Splits
from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.losses import balancing_weights
from edgesift.learn.engine.progress import note
from edgesift.learn.models.students import Student, Timm
from edgesift.learn.models.timm import STUDENT
from edgesift.learn.nn.linear_probe import Projection, cell_scores, fit_probe
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Shape

_LEAST_AREA = 192 * 192
_MOST_FRAMES = 1000
_ENOUGH = 0.97
"""The accuracy on held-out days at which more pixels have nothing to add."""


def needs_cells(recipe: Recipe, student: Student, typical: Shape, splits: Splits) -> bool:
    """For a fixed camera, unless a linear probe on the pooled network is right on held-out days already."""
    is_open = recipe.head == recipe.size == "auto" and not recipe.members and recipe.keep == 1
    if not (is_open and isinstance(student, Timm) and student.name == STUDENT):
        return False
    if typical[0] * typical[1] < _LEAST_AREA or not (splits.has_order and is_fixed_camera(splits)):
        return False
    accuracy = _probe_accuracy(student, splits.train.spread(_MOST_FRAMES), splits.validation)
    if accuracy < _ENOUGH:
        note(f"a fixed camera, whose whole picture gives only {accuracy:.0%} on held-out frames: head=cells")
    return accuracy < _ENOUGH


def _probe_accuracy(student: Timm, train: LabelledImages, validation: LabelledImages) -> float:
    trunk = student.build(train.pixels(slice(1)).shape[1:], len(train.classes))[:-1]
    batches = Batches(train, 32, device=torch.device("cpu"), normalisation=student.normalisation())

    def pooled(images: LabelledImages) -> Tensor:
        parts = (part.pixels(slice(None)) for part in images.batches(batches.size))
        with evaluating(trunk):
            means = [trunk(batches.inputs(pixels)).mean((2, 3)) for pixels in parts]
        return torch.cat(means)[:, None]

    features = pooled(train)
    projection = Projection.fit(features)
    probe = fit_probe(projection(features), torch.tensor(train.labels), balancing_weights(train), None)
    answers = cell_scores(projection(pooled(validation)), probe)[:, 0].argmax(1)
    return float(np.mean(answers.numpy() == validation.labels))
