"""NeST's three ways to prune: weights, units that do nothing, and areas of convolutions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from edgesift.learn.methods.grow_prune.grow import largest, shares_of_largest
from edgesift.learn.methods.grow_prune.masked_network import Chain, MaskedLayer
from edgesift.learn.methods.grow_prune.statistics import LayerStats
from edgesift.learn.nn.masked_conv import PartialConv2d

_NEGLIGIBLE = 1e-3
"""Of the layer's mean: the spread of what a unit passes on."""


def prune_weights(link: MaskedLayer, inputs: Tensor, count: int) -> None:
    """Magnitude pruning, with batch norm folded in and each weight scaled by its input's deviation.

    By size alone, a large weight on a pixel that hardly ever changes would stay for good.
    """
    spreads = inputs.std(0) if inputs.ndim == 2 else inputs.std((0, 2, 3))[:, None, None]
    link.live.logical_and_(~largest(-link.folded().abs() * spreads, link.live, count))
    link.weight.mul_(link.live)


def counts_to_prune(chain: Chain, stats: Sequence[LayerStats], share: float) -> list[int]:
    """For each layer, how many of its weights are in the share of all live ones that matters least.

    Sizes mean nothing from layer to layer, and equal shares would starve a small one; (w·∂L/∂w)² compares.
    """
    effects = [
        (link.weight.square() * own.gradients.square().mean(0))[link.live]
        for link, own in zip(chain.links, stats, strict=True)
    ]
    return shares_of_largest([-each for each in effects], math.ceil(share * sum(map(len, effects))))


def remove_dead_units(chain: Chain, stats: Sequence[LayerStats]) -> None:
    """Those with no inputs, no outputs, or an output that hardly varies. The next bias takes its mean."""
    inputs = [own.inputs for own in stats]
    for index in reversed(range(len(chain.links) - 1)):
        link, following, values = chain.links[index], chain.links[index + 1], inputs[index + 1]
        spread = _by_unit(chain, index, values.std(0, keepdim=True)).mean(1)
        passed = spread * _by_unit(chain, index, following.folded()).norm(dim=1)
        alive = (passed > _NEGLIGIBLE * passed.mean()) & link.live.flatten(1).any(1)
        alive[passed.argmax()] = True
        if alive.all():
            continue
        means = values.mean(0) if values.ndim == 2 else values.mean((0, 2, 3))[:, None, None]
        lost = chain.by_unit(index, following.weight * means)[:, ~alive].flatten(1).sum(1)
        if following.layer.bias is not None:
            following.layer.bias.data += lost
        elif following.norms:
            following.norms[0].get_buffer("running_mean").sub_(lost)
        chain.keep_units(index, alive.nonzero()[:, 0])


def mask_areas(link: MaskedLayer, inputs: Tensor, share: float, most: float) -> None:
    """Mask a share of the positions with the smallest mean response, until `most` of them are."""
    if not isinstance(link.layer, PartialConv2d):
        return
    areas = link.layer.areas
    pairs = link.live.any((2, 3), keepdim=True).expand_as(areas)
    count = min(math.ceil(share * pairs.sum()), int(most * pairs.sum() - (pairs & ~areas).sum()))
    if count > 0:
        with torch.no_grad():
            responses = link.layer.responses(inputs) * link.gains()[:, None, None, None]
        areas.logical_and_(~largest(-responses, pairs & areas, count))


def _by_unit(chain: Chain, index: int, values: Tensor) -> Tensor:
    """(units, all else)."""
    return chain.by_unit(index, values).transpose(0, 1).flatten(1)
