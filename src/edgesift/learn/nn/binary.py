"""Convolutions and dense layers whose weights are ±γ."""

from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.nn.residual_sign import signs_of, straight_through


class BinaryLayer(nn.Module):
    """Multiplies by γ·sign(weight), with sign(0) = +1 and one learned γ for the layer.

    A straight-through estimator trains `weight`, which keeps full precision. It is clipped to ±1, so that
    every sign can still flip.
    """

    weight: Tensor
    bias: Any
    _by_channel: ClassVar[tuple[int, ...]]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.log_scale = nn.Parameter(self.weight.detach().abs().mean().log())

    def forward(self, values: Tensor) -> Tensor:
        if self.training:
            self.weight.data.clamp_(-1, 1)
        signs, scale = straight_through(signs_of(self.weight.detach()), self.weight), self.log_scale.exp()
        if self.training:
            return self._sums(values, signs * scale, self.bias)
        # A little slower, but the sums are exact, so the compiled layer can give the same.
        sums: Tensor = self._sums(values, signs, None) * scale
        return sums if self.bias is None else sums.add(self.bias.view(self._by_channel))

    def _sums(self, values: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError


class BinaryConv2d(BinaryLayer, nn.Conv2d):
    """Takes `nn.Conv2d`'s arguments. Padding is zero, as there: it adds nothing to a sum."""

    _by_channel = (-1, 1, 1)

    def _sums(self, values: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        sums: Tensor = self._conv_forward(values, weights, bias)
        return sums


class BinaryLinear(BinaryLayer, nn.Linear):
    """Takes `nn.Linear`'s arguments."""

    _by_channel = (-1,)

    def _sums(self, values: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(values, weights, bias)


def has_binary_layers(module: nn.Module) -> bool:
    return any(isinstance(layer, BinaryLayer) for layer in module.modules())
