"""Changing a layer's channels in place. Its parameters stay the same objects, so optimisers carry on."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

OUTPUTS, INPUTS = 0, 1
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


def keep_channels(
    layer: nn.Module, axis: int, kept: Tensor, optimizers: Iterable[Optimizer] = (), added: int = 0
) -> None:
    """Keep some of a layer's outputs or inputs, by number, and add new ones of zeros after them."""

    def changed(values: Tensor) -> Tensor:
        shape = [*values.shape[:axis], added, *values.shape[axis + 1 :]]
        return _laid_out(
            torch.cat([values.index_select(axis, kept.to(values.device)), values.new_zeros(shape)], axis)
        )

    for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
        if tensor.ndim > axis:
            for state in (optimizer.state.get(tensor, {}) for optimizer in optimizers):
                own = (key for key, value in state.items() if getattr(value, "shape", ()) == tensor.shape)
                state.update({key: changed(state[key]) for key in own})
            _set(tensor, changed(tensor.data))
    _record_sizes(layer)


def load_any_size(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """As `load_state_dict`, for a state whose layers have grown or shrunk."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        if name in state and state[name].shape != tensor.shape:
            _set(tensor, _laid_out(tensor.new_empty(state[name].shape)))
            _record_sizes(module.get_submodule(name.rpartition(".")[0]))
    module.load_state_dict(state)


def set_input_width(layers: Sequence[nn.Module], channels: int) -> None:
    """Make untrained layers, in running order, read this many channels: their first ones, in a cycle."""
    for layer in layers:
        if isinstance(layer, (nn.Conv2d, nn.Linear, *NORMS)):
            axis = OUTPUTS if isinstance(layer, NORMS) else INPUTS
            if (width := layer.weight.shape[axis]) != channels:
                keep_channels(layer, axis, torch.arange(channels) % width)
            if axis == INPUTS:
                return


def _set(tensor: Tensor, values: Tensor) -> None:
    # While an old graph lives, autograd expects the old shape. A change of type makes it forget.
    tensor.grad, tensor.data = None, values.new_empty(0, dtype=torch.complex64)
    tensor.data = values


def _laid_out(values: Tensor) -> Tensor:
    return values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 else values


def _record_sizes(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif isinstance(layer, nn.Conv2d):
        if 1 < layer.groups == layer.out_channels == layer.in_channels:
            layer.groups = len(layer.weight)
        layer.out_channels, layer.in_channels = len(layer.weight), layer.groups * layer.weight.shape[1]
    elif isinstance(layer, NORMS) and layer.running_mean is not None:
        layer.num_features = len(layer.running_mean)
