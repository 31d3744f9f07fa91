"""NeST's three ways to grow: connections, neurons and feature maps."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from edgesift.learn.methods.grow_prune.masked_network import Chain, MaskedLayer

BIRTH_STRENGTH = 0.5
"""α: a new unit's weights against the layer's mean, large enough that pruning does not take them at once."""
_MAPS_TO_TRY = 6


def grow_connections(link: MaskedLayer, gradient: Tensor, count: int) -> None:
    """Those dormant ones with the largest |∂L/∂w|. They start at zero."""
    link.live.logical_or_(largest(gradient.abs(), ~link.live, count))


def counts_to_grow(chain: Chain, gradients: Sequence[Tensor], count: int) -> list[int]:
    """For each layer, how many of the dormant weights that would help most are its own.

    A gradient counts times its layer's mean weight, which compares from layer to layer. Equal shares would
    starve a small first convolution, whose every weight is worth many of a dense layer's.
    """
    pairs = zip(chain.links, gradients, strict=True)
    return shares_of_largest([each[~link.live].abs() * _mean_size(link) for link, each in pairs], count)


def bridging_gradient(inputs: Tensor, output_grads: Tensor) -> Tensor:
    """G[m, n]: what a link from a layer's input n to the next layer's output m would get as its gradient."""
    return output_grads.T @ inputs / len(inputs)


def grow_neuron(chain: Chain, index: int, bridging: Tensor) -> None:
    """Add one to a dense layer that imitates a gradient step on the strongest links that would bridge it.

    It takes as many of them as give it no more connections than the layer's other neurons have.
    """
    link, following = chain.links[index], chain.links[index + 1]
    chosen = largest(bridging.abs(), bridging != 0, math.ceil(link.live.sum() / link.width))
    signs = torch.randint(2, bridging.shape).to(bridging.device) * 2 - 1
    steps = signs * bridging.abs().sqrt() * chosen
    incoming, outgoing = (-bridging.sign() * steps).sum(0), steps.sum(1)
    sizes = _mean_size(link), _mean_size(following)
    chain.keep_units(index, torch.arange(link.width), added=1)
    _connect(chain, index, incoming, outgoing[:, None], sizes)


def grow_map(chain: Chain, index: int, loss_now: Callable[[], float]) -> None:
    """Add a feature map: of several random sets of kernels into it and out of it, the one of least loss."""
    link, following = chain.links[index], chain.links[index + 1]
    sizes = _mean_size(link), _mean_size(following)
    densities = [float(each.live.float().mean()) for each in (link, following)]
    chain.keep_units(index, torch.arange(link.width), added=1)
    shapes = link.weight[-1].shape, chain.by_unit(index, following.weight)[:, -1].shape
    trials = []
    for _ in range(_MAPS_TO_TRY):
        incoming, outgoing = (
            _random(*each).to(link.weight.device) for each in zip(shapes, densities, strict=True)
        )
        _connect(chain, index, incoming, outgoing, sizes)
        trials.append((loss_now(), incoming, outgoing))
    _, incoming, outgoing = min(trials, key=lambda trial: trial[0])
    _connect(chain, index, incoming, outgoing, sizes)


def largest(scores: Tensor, among: Tensor, count: int) -> Tensor:
    """A mask of the `count` largest scores among some, or of all of those if they are fewer."""
    chosen = torch.zeros(scores.numel(), dtype=torch.bool, device=scores.device)
    candidates = among.flatten().nonzero()[:, 0]
    chosen[candidates[scores.flatten()[candidates].topk(min(count, len(candidates))).indices]] = True
    return chosen.view(scores.shape)


def shares_of_largest(scores: Sequence[Tensor], count: int) -> list[int]:
    """How many of the `count` largest of all scores each list holds."""
    joined = torch.cat(list(scores))
    chosen = largest(joined, torch.ones_like(joined), count)
    return [int(part.sum()) for part in torch.split(chosen, [len(each) for each in scores])]


def _random(shape: torch.Size, density: float) -> Tensor:
    count = math.ceil(density * shape.numel())
    return torch.randn(shape) * largest(torch.rand(shape), torch.ones(shape), count)


def _mean_size(link: MaskedLayer) -> Tensor:
    return link.weight.abs().sum() / link.live.sum().clamp(min=1)


def _connect(
    chain: Chain, index: int, incoming: Tensor, outgoing: Tensor, sizes: tuple[Tensor, Tensor]
) -> None:
    """Give a layer's last unit these weights, scaled to their birth strength."""
    link, following = chain.links[index], chain.links[index + 1]
    places = (
        (link.weight[-1], link.live[-1]),
        (chain.by_unit(index, following.weight)[:, -1], chain.by_unit(index, following.live)[:, -1]),
    )
    for (weights, live), new, size in zip(places, (incoming, outgoing), sizes, strict=True):
        live.copy_(new != 0)
        weights.copy_(new * BIRTH_STRENGTH * size * live.sum() / new.abs().sum().clamp(min=1e-30))
