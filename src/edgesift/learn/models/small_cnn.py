"""The default network for small images, and a deeper one with residual blocks."""

import math

from torch import nn

from edgesift.learn.models.blocks import Residual, classifier_head, conv_block, halvings
from edgesift.model import Shape

_FEWEST_GROUPS = 3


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


def deep_network(shape: Shape, classes: int, width: int) -> nn.Sequential:
    """`small_network` with a residual pair in place of the second convolution of each later group."""
    blocks = list(small_network(shape, classes, width))
    for index in range(3, len(blocks) - 1, 2):
        channels = len(next(blocks[index].parameters()))
        blocks[index] = Residual(nn.Sequential(blocks[index], conv_block(channels, channels)))
    return nn.Sequential(*blocks)
