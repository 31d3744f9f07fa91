"""Building blocks, in shapes that both train and compile well."""

from collections.abc import Iterator

from torch import Tensor, nn

# Maps halve until both sides are below this. A 3×3 convolution on a smaller one would mostly read padding.
_SIDE_TO_HALVE = 8


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut or nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        total: Tensor = self.branch(values) + self.shortcut(values)
        return total


def conv_block(inputs: int, outputs: int, pool: tuple[int, int] = (1, 1), stride: int = 1) -> nn.Sequential:
    """A 3×3 convolution, batch norm, ReLU and max pooling.

    It pools before batch norm, which is then a quarter of the work. With the norm's gain fixed, and so
    positive, that is the same as pooling last, and `lower` puts it there.
    """
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    if 3 < inputs <= outputs:
        nn.init.dirac_(conv.weight[:inputs])  # Passing its input on lets a deep network learn from step one.
    norm = nn.BatchNorm2d(outputs, momentum=0.2)
    norm.weight.requires_grad_(False)
    pooling = [nn.MaxPool2d(pool)] if pool != (1, 1) else []
    return nn.Sequential(conv, *pooling, norm, nn.ReLU(inplace=True))


def classifier_head(inputs: int, classes: int) -> nn.Sequential:
    """Global max pooling and a dense layer."""
    dense = nn.Linear(inputs, classes)
    nn.init.normal_(dense.weight, std=0.2 / inputs**0.5)
    nn.init.zeros_(dense.bias)
    return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten(), dense)


def halvings(height: int, width: int, at_least: int) -> Iterator[tuple[int, int]]:
    """The pooling windows that bring a map down to a few pixels. A side that is short already stays."""
    while at_least > 0 or max(height, width) >= _SIDE_TO_HALVE:
        window = (2 if height >= 4 else 1, 2 if width >= 4 else 1)
        yield window
        height, width, at_least = height // window[0], width // window[1], at_least - 1


def takes_any_size(network: nn.Module) -> bool:
    return any(isinstance(layer, nn.AdaptiveMaxPool2d | nn.AdaptiveAvgPool2d) for layer in network.modules())


def classifier_of(network: nn.Sequential) -> nn.Module:
    """The layer that gives the logits. timm's networks name their own."""
    named = getattr(network[-1], "get_classifier", None)
    dense = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    classifier: nn.Module = named() if named else dense[-1]
    return classifier
