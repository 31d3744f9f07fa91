"""Early exits: small heads on a finished network, each trained alone while the network stays as it is."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from torch import Tensor, nn

from edgesift.learn.devices import evaluating
from edgesift.learn.networks import block_costs, classifier_head, conv_block, halvings, nearest_gap
from edgesift.model import Shape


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
    """A network and its heads, by the number of blocks before each. Returns all logits, earliest first."""

    def __init__(self, network: nn.Sequential, heads: Mapping[int, nn.Module]) -> None:
        super().__init__()
        self.block = network
        self.exit = nn.ModuleDict({str(position): head for position, head in heads.items()})

    def forward(self, values: Tensor) -> list[Tensor]:
        logits = []
        for position, block in enumerate(self.block):
            if str(position) in self.exit:
                logits.append(self.exit[str(position)](values))
            values = block(values)
        return [*logits, values]


def exit_heads(
    network: nn.Sequential, shape: Shape, classes: int, shares: Iterable[float]
) -> dict[int, nn.Module]:
    """Untrained heads, at the gaps between blocks nearest these shares of the network's multiply-adds.

    An exit that would cost as much as the next one is left out.
    """
    macs, shapes = zip(*block_costs(network, shape), strict=True)
    spent = [0, *accumulate(macs)]
    gaps = range(1, len(network) - 1)
    positions = {nearest_gap(macs, share, gaps) for share in shares if gaps}
    heads: dict[int, nn.Module] = {}
    next_cost = spent[-1]
    for position in sorted(positions, reverse=True):
        head = _head(shapes[position], classes, widest=shapes[-1][2])
        cost = spent[position] + sum(each for each, _ in block_costs(head, shapes[position]))
        if cost < next_cost:
            heads[position], next_cost = head, cost
    return dict(sorted(heads.items()))


def _head(shape: Shape, classes: int, widest: int) -> nn.Sequential:
    """A thin copy of the rest of the network, which pools before each convolution and not after it."""
    height, width, channels = shape
    outputs = min(2 * channels, widest)
    blocks: list[nn.Module] = []
    for window in halvings(height, width, at_least=1):
        pooling = [nn.MaxPool2d(window)] if window != (1, 1) else []
        blocks.append(nn.Sequential(*pooling, *conv_block(channels, outputs)))
        channels = outputs
    return nn.Sequential(*blocks, classifier_head(outputs, classes))
