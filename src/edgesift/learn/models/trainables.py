"""The networks that a recipe trains and saves: the student, its exits, and any cheaper members before it."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.learn.lowering import lower
from edgesift.learn.methods.cascade.modules import Smaller
from edgesift.learn.methods.distillation.teachers import is_from_timm
from edgesift.learn.models.exit_heads import Head, WithExits, fitted_to
from edgesift.learn.models.registry import architecture, is_architecture
from edgesift.learn.models.small_cnn import total_macs
from edgesift.learn.nn.binary import has_binary_layers
from edgesift.learn.pipeline.auto_config import student_name
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.model import Model
from edgesift.model.cascade import cascade_of
from edgesift.preprocessing import Preprocessing
from edgesift.runtime.profiling.latency_model import Device

_MEMBER = re.compile(r"(?P<name>[^:@]+)(:(?P<width>\d{2,3}))?(@(?P<side>\d{1,3}))?")
_USUAL_WIDTH = 64


@dataclass(frozen=True)
class Member:
    network: nn.Sequential
    preprocessing: Preprocessing
    module: nn.Module
    """The network, behind a step that shrinks the student's images for it."""

    @property
    def macs(self) -> int:
        return total_macs(self.network, self.preprocessing.shape)


def make_member(title: str, full: Preprocessing, classes: int, levels: int) -> Member:
    """From a title such as "cifar-resnet8", or "scratch:96@24" for a width of 96 and a longer side of 24."""
    match = _MEMBER.fullmatch(title)
    if not match:
        raise EdgesiftError(f"a member is written NAME, NAME:WIDTH or NAME:WIDTH@SIDE, not {title!r}")
    share = min(1, int(match["side"]) / max(full.height, full.width)) if match["side"] else 1
    own = replace(full, height=max(1, round(share * full.height)), width=max(1, round(share * full.width)))
    network = architecture(match["name"], own.shape, classes, int(match["width"] or _USUAL_WIDTH), levels)
    return Member(network, own, Smaller(network, (own.height / full.height, own.width / full.width)))


def check_networks(recipe: Recipe, preprocessing: Preprocessing) -> None:
    """Refuse a mistyped name now, before the images are read."""
    if recipe.profile:
        Device.load(Path(recipe.profile))
    names = (name for name in (recipe.student, str(recipe.teacher)) if is_architecture(name))
    with torch.device("meta"):
        networks = [make_member(title, preprocessing, 2, 1).network for title in (*names, *recipe.members)]
    pretrained = recipe.teacher_weights or is_from_timm(recipe.teacher) or is_from_timm(student_name(recipe))
    if recipe.grow and pretrained:
        raise EdgesiftError(
            "grow=true starts from nothing, so neither student nor teacher can be one of timm's"
        )
    if recipe.levels != "auto" and not any(map(has_binary_layers, networks)):
        raise EdgesiftError(
            "the recipe sets levels, but has no binary network: set student=binary, or take a rebnet recipe"
        )


@dataclass
class Ensemble:
    student: nn.Sequential
    heads: list[Head]
    members: list[Member]
    preprocessing: Preprocessing
    classes: Sequence[str]
    normalisation: tuple[Sequence[float], Sequence[float]]

    def lowered(self) -> Model:
        student = self.student_with(self.heads)
        if not self.members:
            return student
        # For the cascade, a member's input is the student's, shrunk, whatever the student's fit.
        members = {
            f"member {index}": lower(
                member.network,
                replace(member.preprocessing, fit="stretch"),
                self.classes,
                *self.normalisation,
            )
            for index, member in enumerate(self.members)
        }
        student = replace(student, preprocessing=replace(self.preprocessing, fit="stretch"))
        return replace(cascade_of({**members, "the student": student}), preprocessing=self.preprocessing)

    def stand_in(self) -> Model:
        """A model that costs what this one will. New layers are mostly zeros, and would seem pruned."""
        other, random = copy.deepcopy(self), torch.Generator().manual_seed(0)
        parts = [other.student, *(head for _, head in other.heads), *(each.network for each in other.members)]
        for layer in nn.ModuleList(parts).modules():
            # A trained layer stays: with other weights, its batch norm could send values out of any range.
            if isinstance(layer, nn.Conv2d | nn.Linear) and (layer.weight == 0).float().mean() > 0.25:
                noise = torch.randn(layer.weight.shape, generator=random) / layer.weight[0].numel() ** 0.5
                layer.weight.data.copy_(noise)
        return other.lowered()

    def student_with(self, heads: Sequence[Head]) -> Model:
        return lower(
            WithExits(self.student, fitted_to(self.student, self.preprocessing.shape, heads)),
            self.preprocessing,
            self.classes,
            *self.normalisation,
        )
