"""Choosing the head and the input's size, by linear probes on the pretrained network and held-out days."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from edgesift.calibrate.familiarity import is_fixed_camera
from edgesift.images import LabelledImages, Splits
from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.progress import note
from edgesift.learn.models.students import Student, Timm, TimmCells
from edgesift.learn.models.timm import STUDENT
from edgesift.learn.nn.linear_probe import Projection, cell_scores, fit_probe
from edgesift.learn.pipeline.auto_config import background_of, choose_preprocessing
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Array, Shape
from edgesift.preprocessing import Preprocessing
from edgesift.runtime.accuracy import Difference

_FEWER_PIXELS, _MORE_PIXELS = 192 * 192, 384 * 384
_MOST_FRAMES, _COMPONENTS = 600, 128
_ENOUGH = 0.97
"""The accuracy on held-out days at which more pixels have nothing to add."""


def needs_cells(recipe: Recipe, student: Student, typical: Shape, splits: Splits) -> bool:
    """For a fixed camera, unless a probe on the pooled network is right on held-out days already."""
    is_open = recipe.head == recipe.size == "auto" and not recipe.members and recipe.keep == 1
    if not (is_open and isinstance(student, Timm) and student.name == STUDENT):
        return False
    if typical[0] * typical[1] < _FEWER_PIXELS or not (splits.has_order and is_fixed_camera(splits)):
        return False
    if not splits.validation:
        note("a fixed camera: head=cells")
        return True
    accuracy = _probed(student, splits, None, pooled=True).mean()
    if accuracy < _ENOUGH:
        note(f"a fixed camera, whose whole picture gives only {accuracy:.0%} on held-out frames: head=cells")
    return bool(accuracy < _ENOUGH)


def input_for_cells(
    recipe: Recipe, student: TimmCells, typical: Shape, decoded: Callable[[Preprocessing], Splits]
) -> Preprocessing:
    """The usual size, unless a smaller one is enough or a larger one is clearly better."""
    areas = _FEWER_PIXELS, student.defaults.input_area, _MORE_PIXELS
    fewer, usual, more = (choose_preprocessing(recipe, student, typical, area) for area in areas)
    splits, network = decoded(usual), Timm(student.name, student.weights)

    def correct(settings: Preprocessing) -> Array:
        return _probed(network, decoded(settings), background_of(recipe, splits.train.classes), pooled=False)

    chosen = usual
    if splits.validation and fewer != usual and correct(fewer).mean() >= _ENOUGH:
        chosen = fewer
    elif splits.validation and math.prod(more.shape) > math.prod(usual.shape):
        gain = Difference.of(correct(more), correct(usual), splits.validation.visits)
        chosen = more if gain.low > 0 else usual
    if chosen != usual:
        note(f"held-out frames favour an input of {chosen.width}×{chosen.height}")
    return chosen


def _probed(student: Timm, splits: Splits, background: int | None, pooled: bool) -> Array:
    """Which validation images a probe on the network's last map gets right."""
    train, validation = splits.train.spread(_MOST_FRAMES), splits.validation
    trunk = student.build(train.pixels(slice(1)).shape[1:], len(train.classes))[:-1]
    batches = Batches(train, 16, device=torch.device("cpu"), normalisation=student.normalisation())

    def cells(images: LabelledImages) -> Tensor:
        features = batches.outputs(trunk, images).flatten(1, 2)
        return features.mean(1, keepdim=True) if pooled else features

    features = cells(train)
    projection = Projection.fit(features, _COMPONENTS)
    probe = fit_probe(projection(features), train, background)
    logits = [
        cell_scores(projection(cells(part)), probe).amax(1) for part in validation.batches(_MOST_FRAMES)
    ]
    correct: Array = torch.cat(logits).argmax(1).numpy() == validation.labels
    return correct
