"""Resolving a recipe's "auto" keys, for this data, this machine and this much time."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from edgesift.errors import EdgesiftError
from edgesift.images import LabelledData
from edgesift.learn.engine.checkpoint import Checkpoint
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.distillation.patches import Patches, extract_patches
from edgesift.learn.methods.distillation.teachers import (
    TWIN,
    Teacher,
    TimmFeatures,
    TimmPatches,
    TrainedFirst,
    extract_features,
)
from edgesift.learn.models.registry import (
    OF_ANY_WIDTH,
    SCRATCH,
    USUAL_LEVELS,
    is_architecture,
    is_saved_model,
)
from edgesift.learn.models.students import Scratch, Student, Timm, TimmCells
from edgesift.learn.models.timm import STUDENT, TEACHER, UnavailableError
from edgesift.learn.nn.macs import total_macs
from edgesift.learn.pipeline.job import Job
from edgesift.learn.pipeline.recipe import MAX_SIZE, Auto, Recipe
from edgesift.learn.pipeline.time_budget import training_speed
from edgesift.model import Model, Shape
from edgesift.model.model import BACKGROUND_NAMES
from edgesift.preprocessing import WHOLE, Preprocessing, as_region

_T = TypeVar("_T")

_USUAL_WIDTH = 96
"""Sizes the teacher of a student that has a width of its own."""
_WIDTHS = (32, 48, 64, 96, 128, 160, 192, 256)
_TEACHER_SHARE = 0.4
"""Of the time, at most, for a timm teacher's patches, or its features of unlabelled images."""


@dataclass(frozen=True)
class ResolvedRecipe:
    """All that is decided before training. Mirroring and the best exits are found out during it."""

    keys: Recipe
    """As written, for those that need no resolving."""
    student: Student
    teacher: Teacher | None
    levels: int
    batch_size: int
    exits: Sequence[float]
    smoothing: float
    warp: float
    light: float
    frozen: float
    fine_tuning_rate: float
    background: int | None
    """The class of frames with no subject, for a dense head."""
    small_images_first: float


def like_saved(recipe: Recipe, start: Model) -> Recipe:
    """With the region, student, width and head of the model that it starts from, where those are open."""
    recipe = recipe.model_copy(update={"region": _or(recipe.region, start.preprocessing.region)})
    noted = re.fullmatch(r"(.+?)(?:, width (\d{1,4})|(, cells))?", str(start.notes.get("student", "")))
    if not noted or recipe.student not in ("auto", noted[1]):
        return recipe
    width = int(noted[2]) if noted[2] and recipe.width == "auto" else recipe.width
    head = _or(recipe.head, "cells" if noted[3] else "pooled")
    return recipe.model_copy(update={"student": noted[1], "width": width, "head": head})


def typical_shape(recipe: Recipe, data: LabelledData) -> Shape:
    """Of the recipe's region of the images."""
    left, top, right, bottom = as_region(_or(recipe.region, WHOLE))
    height, width, channels = data.typical_shape()
    return math.ceil(height * (bottom - top)), math.ceil(width * (right - left)), channels


def choose_student(recipe: Recipe, typical: Shape) -> Student:
    """timm's networks learned on photos, and are no use on icons."""
    name = recipe.student
    if name == "auto":
        area = min(typical[0] * typical[1], math.inf if recipe.size == "auto" else recipe.size**2)
        is_photo = area > Scratch.defaults.input_area and recipe.width == "auto"
        has_weights = recipe.weights and not is_saved_model(recipe.weights)
        name = STUDENT if (is_photo or has_weights or recipe.head == "cells") and not recipe.grow else SCRATCH
    if not is_architecture(name):
        return (TimmCells if recipe.head == "cells" else Timm)(name, recipe.weights)
    if recipe.head == "cells":
        raise EdgesiftError(f"head=cells needs one of timm's networks as the student, not {name!r}")
    return Scratch(name, _or(recipe.width, 0), _or(recipe.levels, USUAL_LEVELS))


def choose_preprocessing(recipe: Recipe, student: Student, typical: Shape, area: int = 0) -> Preprocessing:
    """Small images stay as they are; larger ones shrink to about `area`, or to the student's own."""
    height, width, channels = typical
    area, step = area or student.defaults.input_area, student.defaults.side_multiple
    if recipe.size != "auto":
        height = width = recipe.size
    elif height * width > area:
        shrink = math.sqrt(area / (height * width))
        height, width = (step * max(1, round(side * shrink / step)) for side in (height, width))
    if isinstance(student, TimmCells):
        height, width = (step * max(1, round(side / step)) for side in (height, width))
    is_grey = channels == 1 and isinstance(student, Scratch)
    return Preprocessing(
        min(height, MAX_SIZE),
        min(width, MAX_SIZE),
        1 if is_grey else 3,
        recipe.fit,
        _or(recipe.region, WHOLE),
    )


def background_of(recipe: Recipe, classes: Sequence[str]) -> int | None:
    if recipe.background == "auto":
        return next((k for k, name in enumerate(classes) if name.casefold() in BACKGROUND_NAMES), None)
    if recipe.background and recipe.background not in classes:
        raise EdgesiftError(f"the background {recipe.background!r} is not a class of the data")
    return classes.index(recipe.background) if recipe.background else None


def resolve(job: Job, deadline: float, checkpoint: Checkpoint) -> ResolvedRecipe:
    """The checkpoint keeps the choices that rest on measured speed, and a timm teacher's features."""
    recipe, student, shape = job.recipe, job.student, job.preprocessing.shape
    images, classes = len(job.splits.train), len(job.splits.train.classes)
    if recipe.teacher == "auto" and not job.splits.train.confidence.all():
        recipe = recipe.model_copy(update={"teacher": True})  # Nothing else can use unlabelled images.

    def measured() -> dict[str, Any]:
        work = None
        if deadline < math.inf:
            work = training_speed(shape, classes, job.device) * max(0, deadline - time.monotonic())
        width, teacher = width_and_teacher(recipe, student, shape, classes, images, work)
        return {"width": width, "teacher": teacher}

    background = background_of(recipe, job.splits.train.classes)
    plan = checkpoint.once("plan", measured)
    student = replace(student, width=plan["width"]) if isinstance(student, Scratch) else student
    levels, defaults = _or(recipe.levels, USUAL_LEVELS), student.defaults
    if isinstance(student, Scratch) and job.splits.has_order:
        # A camera's later frames differ in light and framing from those that it has so far.
        defaults = replace(defaults, warp=1, light=1)
    teacher = job.teacher or _teacher(plan["teacher"], student, levels, job, deadline, checkpoint)
    # A teacher that is trained first sees the same images as its student.
    is_size_fixed = isinstance(teacher, TrainedFirst) and not teacher.network.takes_any_size
    # Small enough for several steps an epoch, and for memory.
    for_steps = defaults.batch_size or max(32, images // 8)
    return ResolvedRecipe(
        recipe,
        student,
        teacher,
        levels,
        batch_size=min(recipe.batch_size, for_steps, max(8, 2**21 // (shape[0] * shape[1]))),
        # Only validation images can show that an exit has learned.
        exits=_or(recipe.exits, defaults.exits if job.splits.validation else ()),
        smoothing=_or(recipe.smoothing, defaults.smoothing),
        warp=_or(recipe.warp, defaults.warp),
        light=_or(recipe.light, defaults.light),
        frozen=_or(recipe.frozen, defaults.frozen),
        fine_tuning_rate=_or(recipe.fine_tuning_rate, defaults.fine_tuning_rate),
        background=background if isinstance(student, TimmCells) else None,
        small_images_first=0
        if is_size_fixed
        else _or(recipe.small_images_first, defaults.small_images_first),
    )


def width_and_teacher(
    recipe: Recipe, student: Student, shape: Shape, classes: int, images: int, work: float | None
) -> tuple[int, str]:
    """`work` is the multiply-adds that there is time to train through, or None if epochs set the length."""
    if isinstance(student, Scratch) and not student.width:
        student = replace(student, width=_width(student, shape, classes, images, work))
    teacher = recipe.teacher
    if teacher == "auto":
        epochs = (work or 0) / (total_macs(student.build(shape, classes), shape) * images)
        teacher = bool(recipe.teacher_weights) or epochs >= student.defaults.epochs_for_teacher
    if teacher is True:
        teacher = TEACHER if isinstance(student, Timm) or recipe.teacher_weights else TWIN
    return student.width, teacher or ""


def _width(student: Scratch, shape: Shape, classes: int, images: int, work: float | None) -> int:
    """More data supports a wider network. More time is best shared evenly between its size and its epochs."""

    def macs(width: int) -> int:
        return total_macs(replace(student, width=width).build(shape, classes), shape)

    if student.name not in OF_ANY_WIDTH:
        return _USUAL_WIDTH
    widest = max(_WIDTHS[0], 160 * (images / 40_000) ** 0.25)
    affordable = math.inf if work is None else max(5 * math.sqrt(work), 2 * macs(_WIDTHS[0]))
    return max(width for width in _WIDTHS if width <= widest and macs(width) <= affordable)


def _teacher(
    name: str, student: Student, levels: int, job: Job, deadline: float, checkpoint: Checkpoint
) -> Teacher | None:
    if name == TWIN or is_architecture(name):
        # A binary student's teacher is float at the same width.
        width = (student.width or _USUAL_WIDTH) * (1 if student.is_binary else 2)
        return TrainedFirst(name, Scratch(SCRATCH if name == TWIN else name, width, levels))

    if not name:
        return None
    source = name, job.recipe.teacher_weights, job.splits.train, job.device
    path, seconds = checkpoint.patches, _TEACHER_SHARE * (deadline - time.monotonic())
    try:
        if not isinstance(student, TimmCells):
            return TimmFeatures(name, checkpoint.once("features", lambda: extract_features(*source, seconds)))
        if not path.exists():
            checkpoint.state.pop("patches", None)
        shape = checkpoint.once("patches", lambda: extract_patches(*source, path, seconds))
        return TimmPatches(name, Patches(path, shape, job.splits.train))
    except UnavailableError as error:
        if job.recipe.teacher != "auto":
            raise
        note(f"training without a teacher: {error}")
        checkpoint.state["plan"]["teacher"] = ""  # So that a resumed run does not try again.
        return None


def _or(value: _T | Auto, default: _T) -> _T:
    return default if value == "auto" else value
