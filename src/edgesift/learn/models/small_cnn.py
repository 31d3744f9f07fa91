"""The default recipe's layers and network, in shapes that both train and compile well."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import nn

from edgesift.learn.engine.cpu_tuning import evaluating
from edgesift.model import Shape

# Maps halve until both sides are below this. A 3×3 convolution on a smaller one would mostly read padding.
_SIDE_TO_HALVE = 8
_FEWEST_GROUPS = 3


def conv_block(inputs: int, outputs: int, pool: tuple[int, int] = (1, 1), stride: int = 1) -> nn.Sequential:
    """A 3×3 convolution, batch norm, ReLU and max pooling.

    It pools before batch norm, which is then a quarter of the work. With the norm's gain fixed, and so
    positive, that is the same as pooling last, and `lower` puts it there.
    """
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    if 3 < inputs <= outputs:
        nn.init.dirac_(conv.weight[:inputs])  # Passing its input on lets a deep network learn from step one.
    norm = nn.BatchNorm2d(outputs, momentum=0.2)
    norm.weight.requires_grad_(False)
    pooling = [nn.MaxPool2d(pool)] if pool != (1, 1) else []
    return nn.Sequential(conv, *pooling, norm, nn.ReLU(inplace=True))


def classifier_head(inputs: int, classes: int) -> nn.Sequential:
    """Global max pooling and a dense layer."""
    dense = nn.Linear(inputs, classes)
    nn.init.normal_(dense.weight, std=0.2 / inputs**0.5)
    nn.init.zeros_(dense.bias)
    return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten(), dense)


def first_steps(shape: Shape) -> tuple[int, int, list[tuple[int, int]]]:
    """The first layer's stride and pooling, and the pooling windows of the groups after it."""
    height, width, _ = shape
    # The first layer shrinks the image by pooling, which learns better than a stride, and then by both.
    stride, pool = (2 if min(height, width) >= least else 1 for least in (48, 24))
    height, width = (math.ceil(side / stride) // pool for side in (height, width))
    return stride, pool, list(halvings(height, width, at_least=_FEWEST_GROUPS - 1))


def small_network(shape: Shape, classes: int, width: int) -> nn.Sequential:
    """Pairs of convolutions, each with half the map and twice the channels of the last, up to `width`."""
    stride, pool, pools = first_steps(shape)
    widths = [16 * max(1, round(width / 2**group / 16)) for group in range(len(pools), 0, -1)] + [width]
    blocks = [
        conv_block(shape[2], widths[0], (pool, pool), stride),
        conv_block(widths[0], widths[0]),
    ]
    for inputs, outputs, window in zip(widths[:-1], widths[1:], pools, strict=True):
        blocks += [conv_block(inputs, outputs, window), conv_block(outputs, outputs)]
    return nn.Sequential(*blocks, classifier_head(width, classes))


def halvings(height: int, width: int, at_least: int) -> Iterator[tuple[int, int]]:
    """The pooling windows that bring a map down to a few pixels. A side that is short already stays."""
    while at_least > 0 or max(height, width) >= _SIDE_TO_HALVE:
        window = (2 if height >= 4 else 1, 2 if width >= 4 else 1)
        yield window
        height, width, at_least = height // window[0], width // window[1], at_least - 1


def takes_any_size(network: nn.Module) -> bool:
    return any(isinstance(layer, nn.AdaptiveMaxPool2d | nn.AdaptiveAvgPool2d) for layer in network.modules())


def nearest_gap(macs: Sequence[int], share: float, gaps: Iterable[int]) -> int:
    """Of some gaps between blocks that cost `macs`, the one with nearest this share of the cost before it."""
    return min(gaps, key=lambda gap: abs(sum(macs[:gap]) - share * sum(macs)))


def layer_macs(network: nn.Module, shape: Shape) -> dict[nn.Module, int]:
    """The multiply-adds for one image of each convolution and dense layer that runs."""
    macs: dict[nn.Module, int] = defaultdict(int)

    def count(layer: nn.Module, _: object, output: torch.Tensor) -> None:
        macs[layer] += layer.get_parameter("weight").numel() * output[0, 0].numel()

    with evaluating(network), ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(count))
        network(next(network.parameters()).new_zeros(1, shape[2], *shape[:2]))
    return dict(macs)


def block_costs(network: nn.Sequential, shape: Shape) -> list[tuple[int, Shape]]:
    """Each block's multiply-adds for one image, and the shape (H, W, C) that it reads."""
    shapes: list[Shape] = []
    with ExitStack() as hooks:
        for block in network:
            hook = block.register_forward_pre_hook(
                lambda _, x: shapes.append((*x[0].shape[2:], x[0].shape[1]))
            )
            hooks.enter_context(hook)
        macs = layer_macs(network, shape)
    own = (sum(macs.get(layer, 0) for layer in block.modules()) for block in network)
    return list(zip(own, shapes, strict=True))


def total_macs(network: nn.Module, shape: Shape) -> int:
    return sum(layer_macs(network, shape).values())
