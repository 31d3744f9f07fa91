"""The kinds of student: trained from scratch, or fine-tuned from timm's pretrained weights."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from torch import nn

from edgesift.learn.models.binary import PUBLISHED
from edgesift.learn.models.cells import with_cell_head
from edgesift.learn.models.registry import BINARY, OF_ANY_WIDTH, USUAL_LEVELS, architecture
from edgesift.learn.models.timm import as_blocks, load_pretrained
from edgesift.model import Shape

Normalisation: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's mean and standard deviation, on the 0 to 1 scale."""


@dataclass(frozen=True)
class Defaults:
    """What a recipe's "auto" keys become for a kind of student."""

    input_area: int
    """In pixels, at most."""
    side_multiple: int
    epochs_for_teacher: int
    """With time for fewer epochs than this, the student learns more alone."""
    exits: Sequence[float]
    smoothing: float
    warp: float
    small_images_first: float
    minutes: float
    """Times the square root of the number of images."""
    batch_size: int = 0
    """0 lets it grow with the data."""
    light: float = 0
    frozen: float = 0.65
    fine_tuning_rate: float = 0.0015
    most_epochs: float = math.inf
    """Of a run that goes by the clock."""


@dataclass(frozen=True)
class Scratch:
    name: str
    width: int = 0
    """0 until the time that there is has been measured."""
    levels: int = USUAL_LEVELS

    # It gains little from more pixels, and pays for each.
    defaults: ClassVar = Defaults(
        64 * 64, 8, 200, (0.2, 0.55), smoothing=0.2, warp=0, small_images_first=0.5, minutes=1 / 15
    )

    @property
    def title(self) -> str:
        """For the model's notes, from which `like_saved` reads it."""
        return f"{self.name}, width {self.width}" if self.name in OF_ANY_WIDTH else self.name

    @property
    def is_binary(self) -> bool:
        return self.name == BINARY or self.name in PUBLISHED

    @property
    def takes_any_size(self) -> bool:
        return self.name in OF_ANY_WIDTH or self.name.startswith("cifar-")

    def build(self, shape: Shape, classes: int) -> nn.Sequential:
        return architecture(self.name, shape, classes, self.width, self.levels)

    def normalisation(self) -> Normalisation | None:
        """None leaves it to the training images."""
        return None


@dataclass(frozen=True)
class Timm:
    name: str
    weights: str = ""
    """A local file, in place of a download."""
    _loaded: dict[tuple[Shape, int], nn.Sequential] = field(default_factory=dict, repr=False, compare=False)

    # It spends its first half on large maps and knows little by then, so its exits come later.
    defaults: ClassVar = Defaults(
        128 * 128,
        16,
        22,
        (0.5, 0.7),
        smoothing=0.1,
        warp=1,
        small_images_first=0,
        minutes=1 / 7,
        batch_size=32,
    )
    width: ClassVar[int] = 0
    is_binary: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return self.name

    def build(self, shape: Shape, classes: int) -> nn.Sequential:
        """A new copy, whose classifier is zero. Only the first call loads the weights."""
        if (shape, classes) not in self._loaded:
            advice = "--set weights=FILE, or train from scratch with --set student=scratch"
            network = load_pretrained(self.name, self.weights, advice, shape, classes)
            for parameter in network.get_classifier().parameters():
                nn.init.zeros_(parameter)
            self._loaded[shape, classes] = as_blocks(network, shape)
        return copy.deepcopy(self._loaded[shape, classes])

    def normalisation(self) -> Normalisation:
        """Call it after `build`. The mean is of whole pixel values, so that int8 can pad with it."""
        settings: Any = next(iter(self._loaded.values()))[-1].pretrained_cfg
        return tuple(round(255 * value) / 255 for value in settings["mean"]), tuple(settings["std"])


@dataclass(frozen=True)
class TimmCells(Timm):
    """With a dense head, for a fixed camera's small subjects under changing light."""

    defaults: ClassVar = Defaults(
        256 * 256,
        32,
        0,
        (0.5,),
        smoothing=0.05,
        warp=0.6,
        small_images_first=0,
        minutes=1 / 3.3,
        batch_size=16,
        light=1,
        frozen=0.45,
        fine_tuning_rate=0.00007,
        most_epochs=12,
    )

    @property
    def title(self) -> str:
        return f"{self.name}, cells"

    def build(self, shape: Shape, classes: int) -> nn.Sequential:
        return with_cell_head(super().build(shape, classes), shape, classes, self.name)


Student: TypeAlias = Scratch | Timm
