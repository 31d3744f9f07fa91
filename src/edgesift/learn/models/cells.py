"""A dense head: a map of scores for each class, whose strongest cell gives the frame's logit.

This is multiple-instance learning by global max pooling (Oquab and others, 2015), so it needs only labels for
whole frames. A small subject is not averaged away with its background.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from edgesift.errors import EdgesiftError
from edgesift.learn.nn.linear_probe import strongest_count
from edgesift.learn.nn.macs import block_costs
from edgesift.model import Shape

_PYRAMID_WIDTH = 128


class CellClassifier(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.scores = nn.Conv2d(inputs, classes, 1)
        for parameter in self.scores.parameters():
            nn.init.zeros_(parameter)
        self.strongest = nn.AdaptiveMaxPool2d(1)

    def get_classifier(self) -> nn.Module:
        return self.scores

    def forward(self, values: Tensor) -> Tensor:
        maps: Tensor = self.scores(values)
        if self.training:
            return maps.flatten(2).topk(strongest_count(maps[0, 0].numel())).values.mean(2)
        logits: Tensor = self.strongest(maps).flatten(1)
        return logits


class FeaturePyramid(nn.Module):
    """Adds the last, coarse map to the finer one that it was made from (Lin and others, 2017)."""

    def __init__(self, coarse_blocks: Sequence[nn.Module], fine: int, coarse: int) -> None:
        super().__init__()
        self.coarse_blocks = nn.Sequential(*coarse_blocks)
        self.from_coarse = nn.Conv2d(coarse, min(coarse, _PYRAMID_WIDTH), 1)
        self.from_fine = nn.Conv2d(fine, self.from_coarse.out_channels, 1)
        for parameter in self.from_fine.parameters():
            nn.init.zeros_(parameter)

    def forward(self, values: Tensor) -> Tensor:
        coarse = functional.interpolate(self.from_coarse(self.coarse_blocks(values)), scale_factor=2)
        joined: Tensor = self.from_fine(values) + coarse
        return joined


def with_cell_head(blocks: nn.Sequential, shape: Shape, classes: int, name: str) -> nn.Sequential:
    """A chain of blocks with its last, the pooled head, replaced."""
    shapes = [each for _, each in block_costs(blocks, shape)]
    height, width, channels = shapes[-1]
    fine = [at for at, each in enumerate(shapes) if each[:2] == (2 * height, 2 * width)]
    if not fine:
        raise EdgesiftError(
            f"head=cells needs a network that halves its maps in a chain of blocks, as {name} does not "
            f"at {shape[1]}×{shape[0]}"
        )
    *trunk, _ = blocks
    pyramid = FeaturePyramid(trunk[fine[-1] :], shapes[fine[-1]][2], channels)
    return nn.Sequential(*trunk[: fine[-1]], pyramid, CellClassifier(pyramid.from_fine.out_channels, classes))


def as_cell_head(head: nn.Sequential) -> nn.Sequential:
    """An exit's head, cut after its first convolution so that its map stays fine."""
    layers = [layer for layer in head.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    if isinstance(layers[0], nn.Linear):
        return nn.Sequential(CellClassifier(layers[0].in_features, len(layers[-1].weight)))
    return nn.Sequential(head[0], CellClassifier(layers[0].out_channels, len(layers[-1].weight)))
