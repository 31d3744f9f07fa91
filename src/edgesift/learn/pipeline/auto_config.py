"""What a recipe's "auto" settings come to, for this data, this machine and this much time."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from edgesift.learn.engine.cpu_tuning import fast_arithmetic, place
from edgesift.learn.models.registry import (
    OF_ANY_WIDTH,
    SCRATCH,
    USUAL_LEVELS,
    architecture,
    is_architecture,
    is_saved_model,
)
from edgesift.learn.models.small_cnn import small_network, total_macs
from edgesift.learn.models.timm import STUDENT, TEACHER
from edgesift.learn.pipeline.recipe import MAX_SIZE, Recipe
from edgesift.model import Model, Shape
from edgesift.preprocessing import Preprocessing

TWIN = "twin"
"""A teacher of the student's own kind at twice its width, trained first."""
USUAL_WIDTH = 96
"""Sizes the teacher of a student that has a width of its own."""
_WIDTHS = (32, 48, 64, 96, 128, 160, 192, 256)
# A network that starts from nothing gains little from more pixels, and pays for each.
_SCRATCH_AREA, _PRETRAINED_AREA = 64 * 64, 128 * 128
# In epochs that the time would give a lone student. With fewer, it learns more from training alone.
_EPOCHS_THAT_PAY_FOR_A_TWIN, _EPOCHS_THAT_PAY_FOR_FEATURES = 200, 22


@dataclass(frozen=True)
class Plan:
    """The choices that depend on measured speed, which a checkpoint must therefore keep."""

    width: int
    """Of a student trained from nothing."""
    teacher: str
    """A network's name, a .sift file, TWIN or nothing."""


@dataclass(frozen=True)
class Style:
    """The settings whose "auto" depends only on whether the student is pretrained."""

    exits: Sequence[float]
    smoothing: float
    warp: float
    small_images_first: float


def choose_style(recipe: Recipe, pretrained: bool) -> Style:
    # A pretrained network spends its first half on large maps, and knows little by then.
    usual = Style((0.5, 0.7), 0.1, 1.0, 0.0) if pretrained else Style((0.2, 0.55), 0.2, 0.0, 0.5)
    return replace(usual, **{key: value for key in vars(usual) if (value := getattr(recipe, key)) != "auto"})


def pretrained_name(recipe: Recipe, typical: Shape) -> str:
    """The timm network to start from, or nothing. They learned on photos, and are no use on icons."""
    if recipe.student != "auto":
        return "" if is_architecture(recipe.student) else recipe.student
    if recipe.grow:
        return ""
    area = min(typical[0] * typical[1], math.inf if recipe.size == "auto" else recipe.size**2)
    is_photo = area > _SCRATCH_AREA and recipe.width == "auto"
    return STUDENT if is_photo or (recipe.weights and not is_saved_model(recipe.weights)) else ""


def like_saved(recipe: Recipe, start: Model) -> Recipe:
    """With the student and width of the model that it starts from, where the recipe leaves them open."""
    noted = re.fullmatch(r"(.+?)(?:, width (\d{1,4}))?", str(start.notes.get("student", "")))
    if not noted or recipe.student not in ("auto", noted[1]):
        return recipe
    width = int(noted[2]) if noted[2] and recipe.width == "auto" else recipe.width
    return recipe.model_copy(update={"student": noted[1], "width": width})


def student_name(recipe: Recipe) -> str:
    """Of a student that trains from nothing."""
    return SCRATCH if recipe.student == "auto" else recipe.student


def levels_of(recipe: Recipe) -> int:
    return USUAL_LEVELS if recipe.levels == "auto" else recipe.levels


def choose_preprocessing(typical: Shape, recipe: Recipe) -> Preprocessing:
    """Small images stay as they are; larger ones shrink, in about their own proportions."""
    height, width, channels = typical
    area, step = _SCRATCH_AREA, 8
    if pretrained_name(recipe, typical):
        area, step, channels = _PRETRAINED_AREA, 16, 3
    if recipe.size != "auto":
        height = width = recipe.size
    elif height * width > area:
        shrink = math.sqrt(area / (height * width))
        height, width = (step * max(1, round(side * shrink / step)) for side in (height, width))
    return Preprocessing(min(height, MAX_SIZE), min(width, MAX_SIZE), 1 if channels == 1 else 3, recipe.fit)


def default_minutes(images: int, pretrained: bool) -> float:
    """Up to 14, which leaves a minute for reading."""
    return min(14.0, max(0.5, round(math.sqrt(images) / (7 if pretrained else 15), 1)))


def batch_size(recipe: Recipe, images: int, shape: Shape, pretrained: bool) -> int:
    """Small enough for several steps an epoch, and for memory."""
    for_steps = 32 if pretrained else max(32, images // 8)
    return min(recipe.batch_size, for_steps, max(8, 2**21 // (shape[0] * shape[1])))


def make_plan(
    recipe: Recipe,
    shape: Shape,
    classes: int,
    images: int,
    work: float | None,
    student: nn.Sequential | None = None,
) -> Plan:
    """`work` is the multiply-adds that there is time to train through, or None if epochs set the length.

    `student` is the pretrained one, if there is one.
    """
    width = 0 if student else _width(recipe, shape, classes, images, work)
    macs = total_macs(student or architecture(student_name(recipe), shape, classes, width), shape)
    epochs = None if work is None else work / (macs * images)
    teacher = recipe.teacher
    if teacher == "auto":
        enough = _EPOCHS_THAT_PAY_FOR_FEATURES if student else _EPOCHS_THAT_PAY_FOR_A_TWIN
        teacher = bool(recipe.teacher_weights) or (epochs is not None and epochs >= enough)
    if teacher is True:
        teacher = TEACHER if student or recipe.teacher_weights else TWIN
    return Plan(width, teacher or "")


def _width(recipe: Recipe, shape: Shape, classes: int, images: int, work: float | None) -> int:
    """More data supports a wider network. More time is best shared evenly between its size and its epochs."""

    def macs(width: int) -> int:
        return total_macs(architecture(student_name(recipe), shape, classes, width), shape)

    if recipe.width != "auto":
        return recipe.width
    if student_name(recipe) not in OF_ANY_WIDTH:
        return USUAL_WIDTH
    widest = max(_WIDTHS[0], 160 * (images / 40_000) ** 0.25)
    affordable = math.inf if work is None else max(5 * math.sqrt(work), 2 * macs(_WIDTHS[0]))
    return max(width for width in _WIDTHS if width <= widest and macs(width) <= affordable)


def training_speed(shape: Shape, classes: int, device: torch.device) -> float:
    """The multiply-adds of a forward pass that this machine trains through in a second."""
    network = small_network(shape, classes, 96)
    macs = total_macs(network, shape)
    count = max(2, min(128, 1_200_000_000 // macs))
    place(network, device)
    images = torch.randn(count, *shape, device=device).permute(0, 3, 1, 2)
    seconds = []
    for _ in range(4):
        start = time.monotonic()
        with fast_arithmetic(device):
            network(images).sum().backward()
        next(network.parameters()).sum().item()  # Waits for a GPU.
        seconds.append(time.monotonic() - start)
    warm = seconds[1:]
    return macs * count * len(warm) / sum(warm)
