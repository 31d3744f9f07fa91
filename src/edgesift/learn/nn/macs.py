"""Counting a network's multiply-adds (MACs)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import torch
from torch import nn

from edgesift.learn.nn.modes import evaluating
from edgesift.model import Shape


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


def total_macs(network: nn.Module, shape: Shape) -> int:
    return sum(layer_macs(network, shape).values())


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


def nearest_gap(macs: Sequence[int], share: float, gaps: Iterable[int]) -> int:
    """Of some gaps between blocks that cost `macs`, the one with nearest this share of the cost before it."""
    return min(gaps, key=lambda gap: abs(sum(macs[:gap]) - share * sum(macs)))
