"""One rule for each PyTorch function that edgesift can run.

A rule takes the call's result on the example, then the call's own arguments under PyTorch's names. It
returns an op or a chain of them, which the caller names, or its input if the call changes no value.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor, as_tensor, nn

from edgesift.errors import ModelError
from edgesift.learn.nn.masked_conv import PartialConv2d
from edgesift.learn.nn.residual_sign import STEP, ResidualSign
from edgesift.model import (
    Activation,
    Add,
    Affine,
    Array,
    AveragePool,
    Binarize,
    Concat,
    Conv,
    LayerNorm,
    LeakyRelu,
    MaxPool,
    Multiply,
    Op,
    Relu,
    Shape,
    Upsample,
    Window,
)
from edgesift.model.ops.binarize import residual_thresholds
from edgesift.model.tensor import require

Sizes: TypeAlias = int | Sequence[int]


@dataclass(frozen=True)
class Feature:
    """A tensor that comes from the image. Flattening changes its `ndim` in PyTorch, not its `shape` here."""

    name: str
    shape: Shape
    ndim: int
    channels_last: bool = False
    """Whether PyTorch has it as (N, H, W, C)."""


def _conv(
    _: Tensor,
    input: Feature,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Conv:
    require(_pair(dilation) == (1, 1), "dilation is not supported")
    require(isinstance(weight, Tensor), "the weights must not depend on the image")
    rows, columns = weight.shape[2:]
    if padding == "same":
        sides = (rows - 1) // 2, (columns - 1) // 2, rows // 2, columns // 2
    else:
        sides = _sides(0 if isinstance(padding, str) else padding)
    return Conv(
        name="",
        inputs=(input.name,),
        weights=_array(weight.permute(0, 2, 3, 1)),
        bias=np.zeros(len(weight), np.float32) if bias is None else _array(bias),
        stride=_pair(stride),
        padding=sides,
        groups=groups,
    )


def _partial_conv(result: Tensor, layer: PartialConv2d, input: Feature) -> Op:
    conv = _conv(result, input, layer.weight, layer.bias, padding=layer.padding)
    areas = layer.areas.permute(0, 2, 3, 1).cpu().numpy().copy()
    return conv if areas.all() else replace(conv, areas=areas)


def _linear(result: Tensor, input: Feature, weight: Tensor, bias: Tensor | None = None) -> Op:
    require(input.ndim == 2 or input.channels_last, "a dense layer needs a flattened or channels-last input")
    require(isinstance(weight, Tensor), "the weights must not depend on the image")
    window = (1, 1) if input.channels_last else input.shape[:2]
    return _conv(result, input, weight.reshape(-1, input.shape[2], *window), bias)


def _batch_norm_layer(result: Tensor, layer: nn.BatchNorm2d, input: Feature) -> Op:
    statistics = layer.running_mean, layer.running_var
    return _batch_norm(result, input, *statistics, layer.weight, layer.bias, eps=layer.eps)


def _batch_norm(
    _: Tensor,
    input: Feature,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Op:
    if training or running_mean is None or running_var is None:
        raise ModelError("batch norm must use running statistics")
    require(
        len(running_mean) == input.shape[2], "batch norm must come before flattening, or after a dense layer"
    )
    gain = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - running_mean * gain
    return Affine(name="", inputs=(input.name,), gain=_array(gain), offset=_array(offset))


def _layer_norm(
    _: Tensor,
    input: Feature,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> list[Op]:
    require(
        (input.channels_last or input.ndim == 2) and tuple(normalized_shape) == input.shape[2:],
        "it must run over the channels of each position",
    )
    norm = LayerNorm(name="", inputs=(input.name,), epsilon=eps)
    return [norm, _scaled(input, 1 if weight is None else weight, 0 if bias is None else bias)]


def _leaky_relu(_: Tensor, input: Feature, negative_slope: float = 0.01, inplace: bool = False) -> Op:
    return LeakyRelu(name="", inputs=(input.name,), slope=float(negative_slope))


def _gelu(_: Tensor, input: Feature, approximate: str = "none") -> Op:
    return Activation(
        name="", inputs=(input.name,), function="gelu_tanh" if approximate == "tanh" else "gelu"
    )


def _relu(_: Tensor, input: Feature, inplace: bool = False) -> Op:
    return Relu(name="", inputs=(input.name,))


def _relu6(result: Tensor, input: Feature, inplace: bool = False) -> Op:
    return _hardtanh(result, input, 0, 6)


def _hardtanh(
    _: Tensor, input: Feature, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Op:
    require(min_val == 0, f"the lower bound must be 0, not {min_val}")
    return Relu(name="", inputs=(input.name,), ceiling=float(max_val))


def _residual_sign(_: Tensor, layer: ResidualSign, input: Feature) -> Op:
    steps = layer.steps().int().tolist()
    unit = math.gcd(*steps)
    thresholds = (STEP * residual_thresholds(steps)).astype(np.float32)
    return Binarize(
        name="",
        inputs=(input.name,),
        levels=tuple(count // unit for count in steps),
        step=STEP * unit,
        thresholds=np.tile(thresholds[:, None], input.shape[2]),
    )


def _activation(function: Any) -> Callable[..., Op]:
    def rule(_: Tensor, input: Feature, inplace: bool = False) -> Op:
        return Activation(name="", inputs=(input.name,), function=function)

    return rule


def _add(_: Tensor, input: Any, other: Any, alpha: float = 1) -> Op:
    require(alpha == 1, "alpha is not supported")
    if isinstance(input, Feature) and isinstance(other, Feature):
        return Add(name="", inputs=(input.name, other.name))
    return _scaled(input, offset=other) if isinstance(input, Feature) else _scaled(other, offset=input)


def _multiply(_: Tensor, input: Any, other: Any) -> Op:
    if isinstance(input, Feature) and isinstance(other, Feature):
        return Multiply(name="", inputs=(input.name, other.name))
    return _scaled(input, gain=other) if isinstance(input, Feature) else _scaled(other, gain=input)


def _subtract(result: Tensor, input: Feature, other: Any, alpha: float = 1) -> Op:
    require(not isinstance(other, Feature), "only a constant can be subtracted")
    return _add(result, input, -other, alpha)


def _divide(_: Tensor, input: Feature, other: Any) -> Op:
    require(not isinstance(other, Feature), "only a constant can divide")
    return _scaled(input, gain=1 / other)


def _scaled(input: Feature, gain: Tensor | float = 1, offset: Tensor | float = 0) -> Op:
    channels = input.shape[2]
    by_channel = (1, 1, 1, channels) if input.channels_last else (1, channels, 1, 1)[: input.ndim]
    try:
        gains, offsets = (_array(as_tensor(value).expand(by_channel).flatten()) for value in (gain, offset))
    except RuntimeError:
        raise ModelError("a constant must be one number, or one for each channel") from None
    return Affine(name="", inputs=(input.name,), gain=gains, offset=offsets)


def _concatenate(result: Tensor, tensors: Sequence[Feature], dim: int = 0) -> Op:
    require(
        dim % result.ndim == 1 and all(isinstance(part, Feature) for part in tensors),
        "it must join tensors that come from the image, along the channels",
    )
    return Concat(name="", inputs=tuple(part.name for part in tensors))


def _max_pool(
    _: Tensor,
    input: Feature,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Op:
    require(_pair(dilation) == (1, 1) and not return_indices, "dilation and indices are not supported")
    window = Window(_pair(kernel_size), _pair(stride or kernel_size), _sides(padding), ceil_mode)
    return MaxPool(name="", inputs=(input.name,), window=window)


def _average_pool(
    _: Tensor,
    input: Feature,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Op:
    require(divisor_override is None, "divisor_override is not supported")
    window = Window(_pair(kernel_size), _pair(stride or kernel_size), _sides(padding), ceil_mode)
    return AveragePool(name="", inputs=(input.name,), window=window, count_padding=count_include_pad)


def _adaptive(pool: Callable[..., Op]) -> Callable[..., Op]:
    def rule(result: Tensor, input: Feature, output_size: Any, return_indices: bool = False) -> Op:
        require(not return_indices, "indices are not supported")
        (rows, rows_over), (columns, columns_over) = map(divmod, input.shape[:2], result.shape[2:])
        require(not (rows_over or columns_over), f"{output_size} must divide the input's {input.shape[:2]}")
        return pool(result, input, (rows, columns))

    return rule


def _global(pool: Callable[..., Op]) -> Callable[..., Op]:
    def rule(result: Tensor, input: Feature, dim: Sizes = (), keepdim: bool = False) -> Op:
        axes = {axis % 4 for axis in np.ravel(dim).tolist()}
        require(input.ndim == 4 and axes == {2, 3}, "it must reduce the rows and columns together")
        return pool(result, input, input.shape[:2])

    return rule


def _interpolate(
    result: Tensor,
    input: Feature,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Op:
    require(mode in ("nearest", "nearest-exact"), f"the mode must be 'nearest', not {mode!r}")
    factors = np.divide(result.shape[2:], input.shape[:2]) if scale_factor is None else scale_factor
    require(not np.mod(factors, 1).any(), f"it must enlarge by whole factors, not {factors}")
    return Upsample(name="", inputs=(input.name,), factors=_pair(np.array(factors, int).tolist()))


def _dropout(
    _: Tensor, input: Feature, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Feature:
    require(not training, "dropout must be off in evaluation mode")
    return input


def _permute(_: Tensor, input: Feature, *axes: Any, dims: Sizes = ()) -> Feature:
    order = [axis % input.ndim for axis in np.ravel(axes or dims).tolist()]
    require(
        order == ([0, 3, 1, 2] if input.channels_last else [0, 2, 3, 1]),
        "it must move the channels to the last axis, or back",
    )
    return replace(input, channels_last=not input.channels_last)


def _same_values(_: Tensor, input: Feature, *arguments: Any, **keywords: Any) -> Feature:
    return input


def _pair(sizes: Sizes) -> tuple[int, int]:
    rows, columns = np.broadcast_to(sizes, 2).tolist()
    return rows, columns


def _sides(padding: Sizes) -> tuple[int, int, int, int]:
    return (*_pair(padding), *_pair(padding))


def _array(tensor: Tensor) -> Array:
    return np.array(tensor.detach().float().cpu().numpy(), order="C")


RULES: dict[str, Callable[..., Op | list[Op] | Feature]] = {
    "conv2d": _conv,
    "PartialConv2d": _partial_conv,
    "linear": _linear,
    "BatchNorm2d": _batch_norm_layer,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "ResidualSign": _residual_sign,
    "relu": _relu,
    "relu6": _relu6,
    "leaky_relu": _leaky_relu,
    "gelu": _gelu,
    "hardtanh": _hardtanh,
    "sigmoid": _activation("sigmoid"),
    "silu": _activation("silu"),
    "hardsigmoid": _activation("hard_sigmoid"),
    "hardswish": _activation("hard_swish"),
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    **dict.fromkeys(("div", "truediv"), _divide),
    **dict.fromkeys(("cat", "concat"), _concatenate),
    "max_pool2d": _max_pool,
    "avg_pool2d": _average_pool,
    "adaptive_max_pool2d": _adaptive(_max_pool),
    "adaptive_avg_pool2d": _adaptive(_average_pool),
    "interpolate": _interpolate,
    "permute": _permute,
    "amax": _global(_max_pool),
    "mean": _global(_average_pool),
    **dict.fromkeys(("dropout", "dropout2d"), _dropout),
    **dict.fromkeys(
        ("flatten", "view", "reshape", "squeeze", "unsqueeze", "expand_as", "contiguous", "clone"),
        _same_values,
    ),
}
"""By the name of the function or method. An in-place form, such as `relu_`, shares the rule."""

TAKE_CHANNELS_LAST = (
    *("linear", "layer_norm", "permute", "dropout", "contiguous", "clone"),
    *("add", "sub", "mul", "div", "truediv"),
    *("relu", "relu6", "leaky_relu", "hardtanh", "gelu", "sigmoid", "silu", "hardsigmoid", "hardswish"),
)
"""The rules that also hold for an input of (N, H, W, C)."""

OWN_LAYERS = (PartialConv2d, ResidualSign)
SEEN_THROUGH = (
    *(nn.Conv2d, nn.Linear, nn.ReLU, nn.Hardtanh, nn.Flatten, nn.Identity, nn.Dropout, nn.Dropout2d),
    *(nn.Sigmoid, nn.SiLU, nn.Hardsigmoid, nn.Hardswish, nn.GELU, nn.LeakyReLU, nn.LayerNorm),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d, nn.Upsample),
)
"""Layers that only call one of those functions."""
