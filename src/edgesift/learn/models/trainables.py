"""The networks that a recipe trains and saves: the student, its exits, and any cheaper members before it."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.images import Splits
from edgesift.learn.lowering import lower
from edgesift.learn.models.exit_heads import Head, WithExits, fitted_to
from edgesift.learn.models.registry import architecture
from edgesift.learn.models.students import Normalisation
from edgesift.learn.nn.macs import total_macs
from edgesift.learn.nn.resize import DownscaledInput
from edgesift.model import Model, Round, Shape
from edgesift.model.cascade import cascade_of
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing

_MEMBER = re.compile(r"(?P<name>[^:@]+)(:(?P<width>\d{2,3}))?(@(?P<side>\d{1,3}))?")
_USUAL_WIDTH = 64


@dataclass(frozen=True)
class Member:
    network: nn.Sequential
    preprocessing: Preprocessing
    module: nn.Module
    """The network, behind a step that downscales the student's images for it."""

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
    return Member(network, own, DownscaledInput(network, (own.height / full.height, own.width / full.width)))


@dataclass(frozen=True)
class Trainables:
    student: nn.Sequential
    heads: list[Head]
    members: list[Member]
    preprocessing: Preprocessing
    classes: Sequence[str]
    normalisation: Normalisation
    rounds: tuple[Round, ...] = ()
    """The history of grow-and-prune."""

    @property
    def shape(self) -> Shape:
        return self.preprocessing.shape

    def lowered(self) -> Model:
        student = self.student_with(self.heads)
        if not self.members:
            return replace(student, rounds=self.rounds)
        # For the cascade, a member's input is the student's, shrunk, whatever the student's fit.
        members = {
            f"member {index}": self._lower(member.network, replace(member.preprocessing, fit="stretch"))
            for index, member in enumerate(self.members)
        }
        student = replace(student, preprocessing=replace(self.preprocessing, fit="stretch"))
        return replace(cascade_of({**members, "the student": student}), preprocessing=self.preprocessing)

    def with_random_weights(self) -> Model:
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
        network = WithExits(self.student, fitted_to(self.student, self.shape, heads))
        return self._lower(network, self.preprocessing)

    def _lower(self, network: nn.Module, preprocessing: Preprocessing) -> Model:
        return lower(network, preprocessing, self.classes, *self.normalisation)


def dummy_int8(model: Model, splits: Splits) -> Model:
    """An untrained model in int8, which is as quick as the trained one will be."""
    return quantize(model, splits.train.spread(8).pixels(slice(None)))
