"""Starting a network from a saved model's weights."""

import torch
from torch import nn
from torch.nn import functional

from edgesift.learn.binary.layers import BinaryLayer
from edgesift.learn.networks import layer_macs
from edgesift.model import Conv, Model, Shape
from edgesift.model.tensor import require


def start_from(network: nn.Module, shape: Shape, model: Model, title: str) -> None:
    """The file's batch norms are folded away, so they start afresh, and a filter keeps only its direction."""
    layers = [layer for layer in layer_macs(network, shape) if isinstance(layer, nn.Conv2d | nn.Linear)]
    saved = [op for op in model.ops_for([len(model.stages) - 1]) if isinstance(op, Conv)]
    require(
        [(len(op.weights), op.weights[0].size) for op in saved]
        == [layer.weight.flatten(1).shape for layer in layers],
        f"{title} must hold a network with the same layers as the student",
    )
    for layer, op in zip(layers, saved, strict=True):
        scales = torch.ones(len(op.weights)) if op.weight_scales is None else torch.tensor(op.weight_scales)
        on_real_inputs = op.weights / op.per_weight(model.tensors[op.inputs[0]].encoding.scales)
        rows = torch.tensor(on_real_inputs).permute(0, 3, 1, 2).flatten(1) * scales[:, None]
        if isinstance(layer, BinaryLayer) and op.is_binary:
            # With sizes all alike, no sign would be near turning.
            rows = rows.sign() * layer.weight.data.abs().flatten(1)
        elif layer.bias is None:
            rows = functional.normalize(rows)
        else:
            layer.bias.data.copy_(torch.tensor(op.bias) * scales)
        layer.weight.data.copy_(rows.reshape(layer.weight.shape))
