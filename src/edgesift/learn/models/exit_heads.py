"""Early-exit heads: small classifiers on the inner layers of a frozen network."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor, nn

from edgesift.learn.models.blocks import classifier_head, conv_block, halvings
from edgesift.learn.nn.macs import block_costs, nearest_gap
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.surgery import set_input_width
from edgesift.model import Shape

USUAL_GROWTH = 2


class Head(NamedTuple):
    position: int
    """The number of the network's blocks before it."""
    module: nn.Sequential


class Exit(nn.Module):
    """A head on a frozen trunk, whose batch-norm statistics stay too: what `fit` trains for one exit."""

    def __init__(self, trunk: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        with evaluating(self.trunk):
            features = self.trunk(images)
        logits: Tensor = self.head(features)
        return logits


class WithExits(nn.Module):
    """A network and its heads, in order of position. Returns all logits, earliest first."""

    def __init__(self, network: nn.Sequential, heads: Sequence[Head]) -> None:
        super().__init__()
        self.block = network
        self.exit = nn.ModuleList(module for _, module in heads)
        self._positions = [position for position, _ in heads]

    def forward(self, values: Tensor) -> list[Tensor]:
        logits = []
        for position, block in enumerate(self.block):
            logits += [
                head(values) for head, at in zip(self.exit, self._positions, strict=True) if at == position
            ]
            values = block(values)
        return [*logits, values]


def exit_heads(
    network: nn.Sequential, shape: Shape, classes: int, shares: Iterable[float], growth: int = USUAL_GROWTH
) -> list[Head]:
    """Untrained heads, at the gaps between blocks nearest these shares of the network's multiply-adds.

    A head has `growth` times the channels that it reads; at 0 it is only a dense layer. An exit that would
    cost as much as the next one is left out.
    """
    macs, shapes = zip(*block_costs(network, shape), strict=True)
    spent = [0, *accumulate(macs)]
    # Not between a convolution and its batch norm, which could then not be folded.
    gaps = [gap for gap in range(1, len(network) - 1) if macs[gap]]
    positions = {nearest_gap(macs, share, gaps) for share in shares if gaps}
    heads: list[Head] = []
    next_cost = spent[-1]
    for position in sorted(positions, reverse=True):
        head = _head(shapes[position], classes, min(growth * shapes[position][2], shapes[-1][2]))
        cost = spent[position] + sum(each for each, _ in block_costs(head, shapes[position]))
        if cost < next_cost:
            heads, next_cost = [Head(position, head), *heads], cost
    return heads


def fitted_to(network: nn.Sequential, shape: Shape, heads: Sequence[Head]) -> Sequence[Head]:
    """The same heads, changed in place to read the channels that the network has now, after any pruning."""
    blocks = block_costs(network, shape) if heads else []
    for position, head in heads:
        set_input_width(list(head.modules()), blocks[position][1][2])
    return heads


def _head(shape: Shape, classes: int, outputs: int) -> nn.Sequential:
    """A thin copy of the rest of the network, which pools before each convolution and not after it."""
    height, width, channels = shape
    blocks: list[nn.Module] = []
    for window in halvings(height, width, at_least=1) if outputs else ():
        pooling = [nn.MaxPool2d(window)] if window != (1, 1) else []
        blocks.append(nn.Sequential(*pooling, *conv_block(channels, outputs)))
        channels = outputs
    return nn.Sequential(*blocks, classifier_head(channels, classes))
