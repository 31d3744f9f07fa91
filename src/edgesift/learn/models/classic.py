"""LeNet, and VGG and ResNet in their forms for CIFAR."""

from collections.abc import Sequence

from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.learn.models.blocks import Residual, classifier_head, conv_block
from edgesift.model import Shape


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
