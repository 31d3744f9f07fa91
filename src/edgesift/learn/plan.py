"""What a recipe's "auto" settings come to, for this data, this machine and this much time."""

import math
import time
from dataclasses import dataclass

import torch
from torch import nn

from edgesift.images import LabelledData
from edgesift.learn.devices import autocast, place
from edgesift.learn.networks import block_costs, small_network
from edgesift.learn.recipe import MAX_SIZE, Recipe
from edgesift.model import Shape
from edgesift.preprocessing import Preprocessing

TEACHER_WIDENING = 2
_WIDTHS = (32, 48, 64, 96, 128, 160, 192, 256)
# A network that starts from nothing gains little from more pixels, and pays for each.
_LARGEST_AUTO_AREA = 64 * 64
# With less, a student learns more from training alone for the whole time.
_EPOCHS_THAT_PAY_FOR_A_TEACHER = 200


@dataclass(frozen=True)
class Plan:
    width: int
    teacher: bool


def choose_preprocessing(data: LabelledData, recipe: Recipe) -> Preprocessing:
    """Small images stay as they are; larger ones shrink, in about their own proportions."""
    height, width, channels = data.typical_shape()
    if recipe.size != "auto":
        height = width = recipe.size
    elif height * width > _LARGEST_AUTO_AREA:
        shrink = math.sqrt(_LARGEST_AUTO_AREA / (height * width))
        height, width = (8 * max(1, round(side * shrink / 8)) for side in (height, width))
    return Preprocessing(min(height, MAX_SIZE), min(width, MAX_SIZE), channels, recipe.fit)


def default_minutes(images: int) -> float:
    return min(15.0, max(0.5, round(math.sqrt(images) / 15, 1)))


def batch_size(recipe: Recipe, images: int, shape: Shape) -> int:
    """Small enough for several steps an epoch, and for memory."""
    return min(recipe.batch_size, max(32, images // 8), max(8, 2**21 // (shape[0] * shape[1])))


def make_plan(recipe: Recipe, shape: Shape, classes: int, images: int, work: float | None) -> Plan:
    """`work` is the multiply-adds that there is time to train through, or None if epochs set the length."""

    def macs(width: int) -> int:
        return _macs(small_network(shape, classes, width), shape)

    if recipe.width != "auto":
        width = recipe.width
    else:
        # More data supports a wider network. More time is best shared evenly between its size and its epochs.
        widest = max(_WIDTHS[0], 160 * (images / 40_000) ** 0.25)
        affordable = math.inf if work is None else max(5 * math.sqrt(work), 2 * macs(_WIDTHS[0]))
        width = max(width for width in _WIDTHS if width <= widest and macs(width) <= affordable)
    if recipe.teacher != "auto":
        return Plan(width, recipe.teacher)
    return Plan(width, work is not None and work / (macs(width) * images) >= _EPOCHS_THAT_PAY_FOR_A_TEACHER)


def training_speed(shape: Shape, classes: int, device: torch.device) -> float:
    """The multiply-adds of a forward pass that this machine trains through in a second."""
    network = small_network(shape, classes, 96)
    macs = _macs(network, shape)
    count = max(2, min(128, 400_000_000 // macs))
    place(network, device)
    images = torch.randn(count, *shape, device=device).permute(0, 3, 1, 2)
    seconds = []
    for _ in range(4):
        start = time.monotonic()
        with autocast(device):
            network(images).sum().backward()
        next(network.parameters()).sum().item()  # Waits for a GPU.
        seconds.append(time.monotonic() - start)
    warm = seconds[1:]
    return macs * count * len(warm) / sum(warm)


def _macs(network: nn.Sequential, shape: Shape) -> int:
    return sum(macs for macs, _ in block_costs(network, shape))
