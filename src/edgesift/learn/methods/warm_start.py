"""Warm starts: initialising a network from a saved model's weights."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.data.loader import Batches
from edgesift.learn.nn.binary import BinaryLayer
from edgesift.learn.nn.macs import layer_macs
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.surgery import NORMS
from edgesift.model import IMAGE, Conv, Model, Shape
from edgesift.model.tensor import require

_IMAGES_FOR_NORMS = 64


def start_from(network: nn.Module, shape: Shape, classes: Sequence[str], model: Model, title: str) -> None:
    """The file's batch norms are folded away, so they start afresh, and a filter keeps only its direction."""
    for layer, op, weights, bias in _saved_layers(network, shape, classes, model, title):
        rows = weights.flatten(1)
        if isinstance(layer, BinaryLayer) and op.is_binary:
            # With sizes all alike, no sign would be near flipping.
            rows = rows.sign() * layer.weight.data.abs().flatten(1)
        elif layer.bias is None:
            rows = functional.normalize(rows)
        else:
            layer.bias.data.copy_(bias)
        layer.weight.data.copy_(rows.reshape(layer.weight.shape))


def continue_from(network: nn.Module, shape: Shape, batches: Batches, model: Model, title: str) -> None:
    """Make the network compute what the model does, as a student with frozen layers must.

    Each batch norm takes the statistics of some training images, and a gain and bias that undo them.
    """
    images = batches.inputs(batches.images.spread(_IMAGES_FOR_NORMS).pixels(slice(None))).cpu()
    folded: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    pending: list[tuple[Tensor, Tensor]] = []
    for layer, op, weights, bias in _saved_layers(network, shape, batches.images.classes, model, title):
        if op.inputs == (IMAGE,):  # The normalisation was folded into it.
            weights = weights * 255 * torch.tensor(batches.std)[:, None, None]
        rows = weights.flatten(1)
        if layer.bias is None:
            # Its batch norm takes its size. At their folded sizes, a few steps would wreck the faint filters.
            folded[layer], rows = (rows.norm(dim=1), bias), functional.normalize(rows)
        else:
            layer.bias.data.copy_(bias)
        layer.weight.data.copy_(rows.reshape(layer.weight.shape))

    def note_folded(layer: nn.Module, _: object) -> None:
        pending[:] = [folded[layer]]

    def unfold(norm: nn.BatchNorm1d | nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        gain, bias = pending.pop() if pending else (1, 0)
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
        norm.weight.copy_(gain * (norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(gain * norm.running_mean + bias)

    with evaluating(network), ExitStack() as hooks:
        for part in network.modules():
            if isinstance(part, NORMS):
                hooks.enter_context(part.register_forward_pre_hook(unfold))
            elif part in folded:
                hooks.enter_context(part.register_forward_pre_hook(note_folded))
        network(images)


def _saved_layers(
    network: nn.Module, shape: Shape, classes: Sequence[str], model: Model, title: str
) -> Iterator[tuple[nn.Conv2d | nn.Linear, Conv, Tensor, Tensor]]:
    """Each layer with its op, and the op's real weights (outputs, inputs, rows, columns) and bias.

    The last layer's rows go by the names of the `classes`. A new class starts as the mean of the old ones.
    """
    layers = [layer for layer in layer_macs(network, shape) if isinstance(layer, nn.Conv2d | nn.Linear)]
    saved = [op for op in model.ops_for([len(model.stages) - 1]) if isinstance(op, Conv)]
    outputs = [*(len(op.weights) for op in saved[:-1]), len(classes)]
    require(
        [(count, op.weights[0].size) for count, op in zip(outputs, saved, strict=True)]
        == [layer.weight.flatten(1).shape for layer in layers],
        f"{title} must hold a network with the same layers as the student",
    )
    for layer, op in zip(layers, saved, strict=True):
        scales = torch.ones(len(op.weights)) if op.weight_scales is None else torch.tensor(op.weight_scales)
        on_real_inputs = op.weights / op.per_weight(model.tensors[op.inputs[0]].encoding.scales)
        weights = torch.tensor(on_real_inputs).permute(0, 3, 1, 2) * scales[:, None, None, None]
        bias = torch.tensor(op.bias) * scales
        if op is saved[-1]:
            rows = [model.classes.index(name) if name in model.classes else -1 for name in classes]
            weights, bias = (torch.cat([each, each.mean(0, keepdim=True)])[rows] for each in (weights, bias))
        yield layer, op, weights, bias
