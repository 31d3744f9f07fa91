"""What a run is given, and the checks on it that can be made before the images are read."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

from edgesift.calibrate import Precision
from edgesift.errors import EdgesiftError
from edgesift.images import LabelledImages, Splits
from edgesift.learn.methods.distillation.teachers import Teacher, is_from_timm
from edgesift.learn.models.registry import is_architecture
from edgesift.learn.models.students import Student, Timm
from edgesift.learn.models.trainables import make_member
from edgesift.learn.nn.binary import has_binary_layers
from edgesift.learn.pipeline.dataset import check_seed
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Model
from edgesift.preprocessing import Preprocessing
from edgesift.runtime.profiling.latency_model import Device

MAX_MINUTES = 100_000


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    preprocessing: Preprocessing
    splits: Splits
    student: Student
    teacher: Teacher | None
    """One that is loaded already. Without it, the recipe decides."""
    start: Model | dict[str, Tensor] | None
    """The student's first weights: a saved model's, or an earlier student's at whatever widths they have."""
    minutes: float | None
    precision: Precision
    seed: int
    device: torch.device
    calibrates: bool = True
    """Whether the minutes must also cover calibrating and scoring."""


def check_options(minutes: float | None, precision: str, seed: int) -> None:
    if minutes is not None and not 0 < minutes <= MAX_MINUTES:
        raise EdgesiftError(f"the minutes must be above 0 and at most {MAX_MINUTES}, not {minutes:g}")
    if precision not in get_args(Precision):
        raise EdgesiftError(f"the precision must be auto, int8 or float, not {precision!r}")
    check_seed(seed)


def check_networks(recipe: Recipe, student: Student, preprocessing: Preprocessing, classes: int) -> None:
    """Refuse a mistyped name, or weights that are out of reach."""
    if recipe.profile:
        Device.load(Path(recipe.profile))
    names = (name for name in (recipe.student, str(recipe.teacher)) if is_architecture(name))
    with torch.device("meta"):
        networks = [make_member(title, preprocessing, 2, 1).network for title in (*names, *recipe.members)]
    pretrained = recipe.teacher_weights or is_from_timm(recipe.teacher) or isinstance(student, Timm)
    if recipe.grow and pretrained:
        raise EdgesiftError(
            "grow=true starts from scratch, so neither student nor teacher can be one of timm's"
        )
    if recipe.levels != "auto" and not any(map(has_binary_layers, networks)):
        raise EdgesiftError(
            "the recipe sets levels, but has no binary network: set student=binary, or take a rebnet recipe"
        )
    if isinstance(student, Timm):
        student.build(preprocessing.shape, classes)


def resume_path(output: Path, suffix: str, images: Iterable[LabelledImages], *settings: object) -> Path:
    """Beside the output, and named for the work, so that no other work resumes from it or overwrites it."""
    digest = hashlib.sha256(repr((version("edgesift"), output.name, settings)).encode())
    for part in images:
        digest.update(repr(part.classes).encode() + part.fingerprints.tobytes() + part.labels.tobytes())
        digest.update(part.confidence.tobytes())
    return output.with_name(f"{output.name[:50]}.{digest.hexdigest()[:12]}.{suffix}")
