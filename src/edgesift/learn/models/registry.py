"""Networks that train from scratch, by name. Each is a sequence of blocks that ends in logits."""

import re

from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.learn.models.binary import PUBLISHED, published_network, shortcut_network
from edgesift.learn.models.classic import lenet, resnet, vgg
from edgesift.learn.models.small_cnn import deep_network, small_network
from edgesift.model import Shape

SCRATCH, DEEP, BINARY = "scratch", "deep", "binary"
OF_ANY_WIDTH = (SCRATCH, DEEP, BINARY)
USUAL_LEVELS = 2
_VGG_GROUPS = {"11": (1, 1, 2, 2, 2), "13": (2,) * 5, "16": (2, 2, 3, 3, 3), "19": (2, 2, 4, 4, 4)}
_LENETS = {"lenet-300-100": ((), (300, 100)), "lenet-5": ((20, 50), (500,))}
_CIFAR = re.compile(r"cifar-(?P<family>vgg|resnet)(?P<depth>\d{1,3})(x(?P<factor>\d(\.\d+)?))?")


def is_architecture(name: str) -> bool:
    """Any other name is one of timm's pretrained networks."""
    return name in OF_ANY_WIDTH or (
        name.startswith(("cifar-", "lenet-", "rebnet-")) and not is_saved_model(name)
    )


def is_saved_model(name: bool | str) -> bool:
    return str(name).lower().endswith(".sift")


def architecture(
    name: str, shape: Shape, classes: int, width: int = 128, levels: int = USUAL_LEVELS
) -> nn.Sequential:
    """The network of this name. The published ones have their own `width`, and only binary ones `levels`."""
    if name == BINARY:
        return shortcut_network(shape, classes, width, levels)
    if name in _LENETS:
        return lenet(shape, classes, *_LENETS[name])
    if name in PUBLISHED:
        return published_network(name, shape, classes, levels)
    if name in (SCRATCH, DEEP):
        return (small_network if name == SCRATCH else deep_network)(shape, classes, width)
    if match := _CIFAR.fullmatch(name):
        depth, factor = match["depth"], float(match["factor"] or 1)
        if match["family"] == "vgg" and depth in _VGG_GROUPS:
            return vgg(shape, classes, _VGG_GROUPS[depth], factor)
        if match["family"] == "resnet" and int(depth) >= 8 and int(depth) % 6 in (2, 4):
            return resnet(shape, classes, (int(depth) - 2) // 6, factor)
    raise EdgesiftError(
        f"there is no network {name!r}: there are scratch, deep, binary, lenet-300-100, lenet-5, "
        "rebnet-arch1, 2 and 3, "
        "cifar-vgg11, 13, 16 and 19, and "
        "cifar-resnet8, 14, 20 and so on; a suffix such as x1.5 widens the last two kinds"
    )
