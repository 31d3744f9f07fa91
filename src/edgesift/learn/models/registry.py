"""Networks that train from nothing, by name. Each is a sequence of blocks that ends in logits."""

import re
from collections.abc import Sequence

from torch import Tensor, nn

from edgesift.errors import EdgesiftError
from edgesift.learn.models.binary import PUBLISHED, published_network, shortcut_network
from edgesift.learn.models.small_cnn import classifier_head, conv_block, small_network
from edgesift.model import Shape

SCRATCH, DEEP, BINARY = "scratch", "deep", "binary"
OF_ANY_WIDTH = (SCRATCH, DEEP, BINARY)
USUAL_LEVELS = 2
_VGG_GROUPS = {"11": (1, 1, 2, 2, 2), "13": (2,) * 5, "16": (2, 2, 3, 3, 3), "19": (2, 2, 4, 4, 4)}
_LENETS = {"lenet-300-100": ((), (300, 100)), "lenet-5": ((20, 50), (500,))}
_CIFAR = re.compile(r"cifar-(?P<family>vgg|resnet)(?P<depth>\d{1,3})(x(?P<factor>\d(\.\d+)?))?")


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut or nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        total: Tensor = self.branch(values) + self.shortcut(values)
        return total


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


def deep_network(shape: Shape, classes: int, width: int) -> nn.Sequential:
    """`small_network` with a residual pair in place of the second convolution of each later group."""
    blocks = list(small_network(shape, classes, width))
    for index in range(3, len(blocks) - 1, 2):
        channels = len(next(blocks[index].parameters()))
        blocks[index] = Residual(nn.Sequential(blocks[index], conv_block(channels, channels)))
    return nn.Sequential(*blocks)


def lenet(shape: Shape, classes: int, maps: Sequence[int], neurons: Sequence[int]) -> nn.Sequential:
    """LeCun and others' networks at the widths that pruning papers use, with batch norm and ReLU."""
    *sides, inputs = shape
    blocks: list[nn.Module] = []
    for outputs in maps:
        blocks.append(conv_block(inputs, outputs, (2, 2)))
        blocks[-1].set_submodule("0", nn.Conv2d(inputs, outputs, 5, bias=False))
        inputs, sides = outputs, [(side - 4) // 2 for side in sides]
    if min(sides) < 1:
        raise EdgesiftError(
            f"lenet-5 needs images of at least 16 pixels a side, not {min(shape[:2])}: set size"
        )
    layers: list[nn.Module] = [nn.Flatten()]
    inputs *= sides[0] * sides[1]
    for outputs in neurons:
        layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]
        inputs = outputs
    return nn.Sequential(*blocks, nn.Sequential(*layers, nn.Linear(inputs, classes)))


def vgg(shape: Shape, classes: int, groups: Sequence[int], factor: float = 1) -> nn.Sequential:
    """Simonyan and Zisserman's convolutions, with batch norm and one dense layer."""
    blocks, inputs = [], shape[2]
    for group, (count, width) in enumerate(zip(groups, (64, 128, 256, 512, 512), strict=True)):
        # The head pools what is left, so the network also takes smaller images.
        pools = group < len(groups) - 1 and min(shape[:2]) * 3 // 4 >= 2 ** (group + 1)
        for index in range(count):
            outputs = _scaled(width, factor)
            blocks.append(conv_block(inputs, outputs, (2, 2) if pools and index == count - 1 else (1, 1)))
            inputs = outputs
    return nn.Sequential(*blocks, classifier_head(inputs, classes))


def resnet(shape: Shape, classes: int, units: int, factor: float = 1) -> nn.Sequential:
    """He and others' network for CIFAR, with `units` pairs of convolutions at each of three widths."""
    inputs = _scaled(16, factor)
    blocks: list[nn.Module] = [conv_block(shape[2], inputs)]
    for group in range(3):
        outputs = _scaled(16 << group, factor)
        for unit in range(units):
            stride = 2 if group and not unit else 1
            branch = nn.Sequential(
                conv_block(inputs, outputs, stride=stride), *_normalised(outputs, outputs, 3)
            )
            shortcut = nn.Sequential(*_normalised(inputs, outputs, 1, stride)) if stride > 1 else None
            blocks.append(nn.Sequential(Residual(branch, shortcut), nn.ReLU(inplace=True)))
            inputs = outputs
    return nn.Sequential(
        *blocks, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))
    )


def _normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs, momentum=0.2),
    ]


def _scaled(width: int, factor: float) -> int:
    return max(4, round(width * factor))
