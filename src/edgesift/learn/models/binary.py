"""ReBNet's three networks, and one with a shortcut round each binary layer.

A block begins with its own activation, so that an exit between two blocks reads real values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edgesift.errors import EdgesiftError
from edgesift.learn.models.blocks import classifier_head, conv_block
from edgesift.learn.models.small_cnn import first_steps
from edgesift.learn.nn.binary import BinaryConv2d, BinaryLinear
from edgesift.learn.nn.residual_sign import ResidualSign
from edgesift.model import Shape

_FIRST_SHIFT = -0.5
"""Most signs start at −1, as most of a ReLU's values are 0."""


class _Convolution(NamedTuple):
    outputs: int
    size: int = 3
    stride: int = 1
    padding: int = 0
    pool: int = 1
    """The side of a pooling window that moves by two."""


PUBLISHED: dict[str, tuple[Sequence[_Convolution], Sequence[int], int]] = {
    "rebnet-arch1": ((), (256, 256, 256), 1),
    "rebnet-arch2": (
        [
            _Convolution(width, pool=pool)
            for width, pool in ((64, 1), (64, 2), (128, 1), (128, 2), (256, 1), (256, 1))
        ],
        (512, 512),
        32,
    ),
    "rebnet-arch3": (
        [
            _Convolution(64, 11, 4, 2, pool=3),
            _Convolution(192, 5, 1, 2, pool=3),
            _Convolution(384, padding=1),
            _Convolution(256, padding=1),
            _Convolution(256, padding=1, pool=3),
        ],
        (4096, 4096),
        63,
    ),
}
"""Each one's convolutions, its hidden dense layers, and the shortest side that it can take."""


def published_network(name: str, shape: Shape, classes: int, levels: int) -> nn.Sequential:
    """Every layer has binary weights and batch norm. The first reads the 8-bit pixels."""
    convolutions, hidden, least = PUBLISHED[name]
    *sides, inputs = shape
    if min(sides) < least:
        raise EdgesiftError(
            f"{name} needs images of at least {least} pixels a side, not {min(sides)}: set size"
        )
    blocks: list[nn.Module] = []
    for outputs, size, stride, padding, pool in convolutions:
        layers: list[nn.Module] = [ResidualSign(levels)] if blocks else []
        layers.append(BinaryConv2d(inputs, outputs, size, stride, padding, bias=False))
        sides = [(side + 2 * padding - size) // stride + 1 for side in sides]
        if pool > 1:
            layers.append(nn.MaxPool2d(pool, 2))
            sides = [(side - pool) // 2 + 1 for side in sides]
        blocks.append(nn.Sequential(*layers, before_signs(nn.BatchNorm2d, outputs)))
        inputs = outputs
    layers = [ResidualSign(levels), nn.Flatten()] if blocks else [nn.Flatten()]
    inputs *= sides[0] * sides[1]
    for outputs in hidden:
        dense = BinaryLinear(inputs, outputs, bias=False)
        layers += [dense, before_signs(nn.BatchNorm1d, outputs), ResidualSign(levels)]
        inputs = outputs
    layers += [BinaryLinear(inputs, classes, bias=False), nn.BatchNorm1d(classes, momentum=0.2)]
    return nn.Sequential(*blocks, nn.Sequential(*layers))


def before_signs(kind: type[nn.BatchNorm1d | nn.BatchNorm2d], channels: int) -> nn.Module:
    norm = kind(channels, momentum=0.2)
    nn.init.constant_(norm.bias, _FIRST_SHIFT)
    return norm


class Unit(nn.Module):
    """A binary convolution that adds to a stream of real values (Bi-Real Net).

    One that widens takes the stream twice over as its shortcut (ReActNet), which costs no multiplications.
    """

    def __init__(
        self, inputs: int, levels: int, widens: bool = False, pool: tuple[int, int] = (1, 1)
    ) -> None:
        super().__init__()
        self._copies = 1 + widens
        self.pool = nn.MaxPool2d(pool) if pool != (1, 1) else nn.Identity()
        self.signs = nn.Sequential(before_signs(nn.BatchNorm2d, inputs), ResidualSign(levels))
        self.branch = conv_block(inputs, self._copies * inputs, pool)
        self.branch[0] = BinaryConv2d(inputs, self._copies * inputs, 3, padding=1, bias=False)

    def forward(self, values: Tensor) -> Tensor:
        shortcut = self.pool(values)
        if self._copies > 1:
            shortcut = torch.cat([shortcut] * self._copies, 1)
        total: Tensor = self.branch(self.signs(values)) + shortcut
        return total


def shortcut_network(shape: Shape, classes: int, width: int, levels: int) -> nn.Sequential:
    """The layers of "deep", all binary but the first and the last. Widths start at 32, which fills a word."""
    stride, pool, windows = first_steps(shape)
    channels = max(32, 16 * round(width / 2 ** len(windows) / 16))
    blocks: list[nn.Module] = [conv_block(shape[2], channels, (pool, pool), stride), Unit(channels, levels)]
    for window in windows:
        widens = 2 * channels <= 1.25 * width
        blocks.append(Unit(channels, levels, widens, window))
        channels *= 1 + widens
        blocks += [Unit(channels, levels), Unit(channels, levels)]
    return nn.Sequential(*blocks, classifier_head(channels, classes))
