"""Converting any network's convolutions and dense layers to binary ones."""

import copy
from collections.abc import Collection, Mapping
from typing import TypeVar

from torch import Tensor, fx, nn

from edgesift.errors import ModelError
from edgesift.learn.lowering.tracing import graph_of
from edgesift.learn.models.binary import before_signs
from edgesift.learn.nn.binary import BinaryConv2d, BinaryLayer, BinaryLinear
from edgesift.learn.nn.residual_sign import ResidualSign
from edgesift.model.tensor import require

_Module = TypeVar("_Module", bound=nn.Module)
_WEIGHTED = (
    nn.Linear,
    nn.Bilinear,
    nn.RNNBase,
    nn.RNNCellBase,
    nn.MultiheadAttention,
    nn.modules.conv._ConvNd,
)


def binarize(
    network: _Module,
    levels: int | Mapping[str, int] = 1,
    keep: Collection[str] = (),
    reads_image: bool = True,
) -> _Module:
    """A copy, ready for more training, in which every convolution and dense layer is binary.

    The layers named in `keep`, and all within them, stay as they are and will run in int8. `levels` may go by
    name too; the longest name that fits wins, and "" fits all. A layer binarizes its own input, behind a new
    batch norm, since the sign of a ReLU's output is always +1. If the network `reads_image`, its first layers
    keep the pixels' 8 bits.
    """
    network = copy.deepcopy(network)
    modules = dict(network.named_modules(remove_duplicate=False))
    by_name = {"": 1, **levels} if isinstance(levels, Mapping) else {"": levels}
    keep = [keep] if isinstance(keep, str) else keep
    for name in (*keep, *by_name):
        require(name in modules, f"the network has no layer named {name!r}")
    layers = {
        name: layer
        for name, layer in modules.items()
        if isinstance(layer, _WEIGHTED)
        and not isinstance(layer, BinaryLayer)
        and not any(_is_within(name, kept) for kept in keep)
    }
    require("" not in layers, "a lone layer is not a network: put it in an nn.Sequential")
    for name, layer in layers.items():
        _check(name, layer)
    on_image = _layers_on_image(network) if reads_image else set()
    made: dict[nn.Module, nn.Module] = {}
    for name, layer in layers.items():
        count = by_name[max((key for key in by_name if _is_within(name, key)), key=len)]
        try:
            signs = ResidualSign(count)
        except ModelError as error:
            raise ModelError(f"layer {name!r}: {error}") from None
        assert isinstance(layer, nn.Conv2d | nn.Linear)
        made.setdefault(layer, _binary(layer, None if layer in on_image else signs))
        network.set_submodule(name, made[layer])
    return network


def _is_within(name: str, parent: str) -> bool:
    return not parent or f"{name}.".startswith(f"{parent}.")


def _check(name: str, layer: nn.Module) -> None:
    fault = ""
    if type(layer) not in (nn.Conv2d, nn.Linear):
        fault = f"it is a {type(layer).__name__}, and only Conv2d and Linear have binary forms"
    elif isinstance(layer, nn.Conv2d):
        if layer.groups > 1:
            fault = "its channels are in groups, which leave a sum too few signs"
        elif layer.dilation != (1, 1) or layer.padding_mode != "zeros":
            fault = "it has dilation, or padding that is not zero"
    require(not fault, f"layer {name!r} cannot be binarized: {fault}; name it in keep")


def _layers_on_image(network: nn.Module) -> set[nn.Module]:
    """Those with no other layer of weights before them."""
    first, later, behind = set[nn.Module](), set[nn.Module](), set[fx.Node]()
    for node in graph_of(network, whole=_WEIGHTED).nodes:
        layer = network.get_submodule(node.target) if node.op == "call_module" else None
        follows = not behind.isdisjoint(node.all_input_nodes)
        if isinstance(layer, _WEIGHTED):
            (later if follows else first).add(layer)
        if follows or isinstance(layer, _WEIGHTED):
            behind.add(node)
    return first - later


class _SharedNorm(nn.BatchNorm1d):
    """One mean and deviation for all features, since a flattened map's may not differ by position."""

    def forward(self, values: Tensor) -> Tensor:
        if self.training:
            return super().forward(values[:, None])[:, 0]
        assert self.running_mean is not None and self.running_var is not None
        gain = self.weight * (self.running_var + self.eps).rsqrt()
        return (values - self.running_mean) * gain + self.bias


def _binary(layer: nn.Conv2d | nn.Linear, signs: ResidualSign | None) -> nn.Module:
    outputs, inputs = layer.weight.shape[:2]
    binary: BinaryLayer
    if isinstance(layer, nn.Conv2d):
        shape = layer.kernel_size, layer.stride, layer.padding
        binary, norm = BinaryConv2d(inputs, outputs, *shape), before_signs(nn.BatchNorm2d, inputs)
    else:
        binary, norm = BinaryLinear(inputs, outputs), before_signs(_SharedNorm, 1)
    binary.weight, binary.bias = layer.weight, layer.bias
    binary.log_scale.data = layer.weight.detach().abs().mean().clamp(min=1e-6).log()
    result = binary if signs is None else nn.Sequential(norm, signs, binary)
    return result.to(layer.weight.device).train(layer.training)
