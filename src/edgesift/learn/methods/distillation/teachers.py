"""The kinds of teacher: a network trained first, a saved model, or a timm network's features or patches."""

import math
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from edgesift.errors import EdgesiftError
from edgesift.images import LabelledImages
from edgesift.learn.engine.cpu_tuning import fast_arithmetic
from edgesift.learn.engine.progress import ProgressBar
from edgesift.learn.methods.distillation.patches import Patches
from edgesift.learn.models.registry import is_architecture, is_saved_model
from edgesift.learn.models.students import Scratch
from edgesift.learn.models.timm import TEACHER_ADVICE, load_pretrained
from edgesift.learn.nn.device import place
from edgesift.model import Model
from edgesift.model.cascade import in_class_order
from edgesift.preprocessing import Preprocessing

TWIN = "twin"
"""The default network, as a teacher that is sized by its student."""
_BATCH_SIZE = 32
# A transformer sees more in a picture that is spread over more patches, even if it gains no detail.
_LEAST_AREA = 176 * 176


@dataclass(frozen=True)
class TrainedFirst:
    name: str
    """TWIN, or the network's own."""
    network: Scratch


@dataclass(frozen=True)
class SiftFile:
    name: str
    model: Model

    @classmethod
    def of(cls, name: str, model: Model, preprocessing: Preprocessing, classes: tuple[str, ...]) -> Self:
        if odd := sorted(set(model.classes) ^ set(classes)):
            raise EdgesiftError(f"the teacher {name} and the data differ in the class {odd[0]!r}")
        if (own := model.preprocessing) != preprocessing:
            raise EdgesiftError(
                f"the teacher {name} and the student must take the same input, not {own.shape} with fit "
                f"{own.fit!r} and {preprocessing.shape} with {preprocessing.fit!r}: set size, fit and region"
            )
        return cls(name, in_class_order(model, classes, name))


@dataclass(frozen=True)
class TimmFeatures:
    name: str
    features: Tensor
    """A row for each training image."""


@dataclass(frozen=True)
class TimmPatches:
    name: str
    patches: Patches


Teacher: TypeAlias = TrainedFirst | SiftFile | TimmFeatures | TimmPatches


def is_from_timm(name: bool | str) -> bool:
    return isinstance(name, str) and not (
        name in ("", "auto", TWIN) or is_architecture(name) or is_saved_model(name)
    )


def images_taught(teacher: Teacher | None, images: LabelledImages) -> LabelledImages:
    """Without the unlabelled ones, which come last, of which the teacher has nothing to say."""
    match teacher:
        case TimmFeatures(_, features):
            reached = len(features)
        case TimmPatches(_, patches):
            reached = len(patches.covered)
        case _:
            reached = len(images) if teacher else 0
    return images.subset(slice(max(reached, len(images.labelled()))))


def extract_features(
    name: str, weights: str, images: LabelledImages, device: torch.device, seconds: float = math.inf
) -> Tensor:
    """A timm network's last features (images, features) in float16, each standardised.

    Once the time is up, it leaves out the unlabelled images, which come last.
    """
    deadline, confidence = time.monotonic() + seconds, images.confidence
    _, height, width, _ = images.pixels(slice(1)).shape
    zoom = max(1.0, (_LEAST_AREA / (height * width)) ** 0.5)
    size = round(zoom * height), round(zoom * width)
    network = load_pretrained(name, weights, TEACHER_ADVICE, (*size, 3), num_classes=0).eval()
    place(network, device)
    mean, std = (torch.tensor(network.pretrained_cfg[key], device=device) for key in ("mean", "std"))
    parts = []
    with closing(ProgressBar("teacher")) as bar:
        for start in range(0, len(images), _BATCH_SIZE):
            if not confidence[start] and time.monotonic() > deadline:
                break
            pixels = torch.from_numpy(images.pixels(slice(start, start + _BATCH_SIZE))).to(device)
            inputs = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
            inputs = functional.interpolate(inputs, size, mode="bilinear")
            with torch.no_grad(), fast_arithmetic(device):
                parts.append(_pooled_features(network, inputs).half().cpu())
            bar.show(min(1, (start + _BATCH_SIZE) / len(images)), name)
    features = torch.cat(parts)
    return features.sub_(features.mean(0)).div_(features.std(0, correction=0).clamp(min=1e-3))


def _pooled_features(network: Any, inputs: Tensor) -> Tensor:
    maps = network.forward_features(inputs)
    pooled: Tensor = network.forward_head(maps)
    # A transformer's class token and the mean of its patches carry different information.
    return torch.cat([pooled, maps[:, 1:].mean(1)], 1) if maps.ndim == 3 else pooled
