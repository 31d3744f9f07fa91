"""Each layer's activations and gradients on a few batches, which guide growing and pruning."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.loop import Loss
from edgesift.learn.methods.grow_prune.masked_network import Chain


class LayerStats(NamedTuple):
    gradients: Tensor
    """∂L/∂w for each batch, dormant weights included."""
    inputs: Tensor
    output_grads: Tensor
    """∂L/∂u for each image, where u is the layer's output."""


def probe(chain: Chain, loss: Loss, batches: Iterable[Batch]) -> list[LayerStats]:
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def record(_: object, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        inputs.append(arguments[0].detach())
        outputs.append(output)
        return output.clone()  # An activation may work in place.

    count, by_batch = len(chain.links), []
    with ExitStack() as hooks:
        for link in chain.links:
            hooks.enter_context(link.layer.register_forward_hook(record))
        for batch in batches:
            value = loss(chain.network(batch.images), batch)
            found = torch.autograd.grad(value, [*(link.layer.weight for link in chain.links), *outputs])
            by_batch.append([(found[k][None], inputs[k], found[count + k]) for k in range(count)])
            inputs.clear()
            outputs.clear()
    return [LayerStats(*map(torch.cat, zip(*layer, strict=True))) for layer in zip(*by_batch, strict=True)]
