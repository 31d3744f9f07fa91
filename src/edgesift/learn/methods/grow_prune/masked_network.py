"""A sequential network in which each layer has a mask of its live weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from edgesift.learn.lowering.tracing import trace
from edgesift.learn.nn.masked_conv import PartialConv2d
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.surgery import INPUTS, NORMS, OUTPUTS, keep_channels
from edgesift.model import IMAGE, Activation, Affine, Conv, Pool, Relu, Shape
from edgesift.model.tensor import require


@dataclass(frozen=True)
class MaskedLayer:
    layer: nn.Conv2d | nn.Linear
    norms: list[nn.BatchNorm1d | nn.BatchNorm2d]
    """Those between it and the next layer."""
    full_width: int

    @property
    def weight(self) -> Tensor:
        return self.layer.weight.data

    @property
    def live(self) -> Tensor:
        return self.layer.get_buffer("live")

    @property
    def width(self) -> int:
        return len(self.weight)

    def gains(self) -> Tensor:
        """For each output, the size of the factor that folding batch norm gives its weights."""
        gains = self.weight.new_ones(self.width)
        for norm in self.norms:
            scale = norm.weight.data.abs() if norm.affine else 1
            gains = gains * scale * (norm.get_buffer("running_var") + norm.eps).rsqrt()
        return gains

    def folded(self) -> Tensor:
        return self.weight * self.gains().view(-1, *[1] * (self.weight.ndim - 1))


class Chain:
    """A masked sequential network. `with_areas` also masks positions of convolutions without a stride."""

    def __init__(self, network: nn.Module, shape: Shape, with_areas: bool = False) -> None:
        self.network, self.links = network, list[MaskedLayer]()
        self.optimizers: Sequence[Optimizer] = ()
        ones = np.ones(shape[2], np.float32)
        example = next(network.parameters()).new_zeros(2, shape[2], *shape[:2])
        with evaluating(network):
            ops, _ = trace(
                network, example, Affine(name="normalise", inputs=(IMAGE,), gain=ones, offset=ones)
            )
        modules, size = dict(network.named_modules()), shape[:2]
        for before, op in pairwise(ops):
            layer = modules.get(op.name)
            weighted = isinstance(op, Conv) and op.groups == 1 and type(layer) in (nn.Conv2d, nn.Linear)
            require(
                op.inputs == (before.name,)
                and (weighted or isinstance(op, Relu | Activation | Pool) or isinstance(layer, NORMS)),
                f"grow-and-prune takes a plain row of convolutions, dense layers, batch norms, activations "
                f"and pooling, which {op.name!r} breaks: prune its channels instead",
            )
            size = op.window.positions((*size, 1)) if isinstance(op, Conv | Pool) else size
            if with_areas and isinstance(layer, nn.Conv2d) and layer.stride == (1, 1):
                network.set_submodule(op.name, layer := PartialConv2d(layer, size))
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.live = nn.Buffer(torch.ones_like(layer.weight, dtype=torch.bool))
                self.links.append(MaskedLayer(layer, [], len(layer.weight)))
            elif isinstance(layer, NORMS) and self.links:
                self.links[-1].norms.append(layer)

    @property
    def parameters(self) -> int:
        """As the saved file will count them: live weights, and a bias for each output."""
        return sum(int(link.live.sum()) + link.width for link in self.links)

    def by_unit(self, index: int, values: Tensor) -> Tensor:
        """A view of the next layer's weights or inputs, with this layer's outputs as its second axis."""
        return torch.unflatten(values, 1, (self.links[index].width, -1))

    def keep_units(self, index: int, kept: Tensor, added: int = 0) -> None:
        """Keep some of a layer's neurons or maps, and add new ones that have no connections yet."""
        link, following = self.links[index], self.links[index + 1]
        inputs = torch.arange(following.weight.shape[1], device=kept.device).view(link.width, -1)
        keep_channels(
            following.layer, INPUTS, inputs[kept].flatten(), self.optimizers, added * inputs.shape[1]
        )
        for layer in (link.layer, *link.norms):
            keep_channels(layer, OUTPUTS, kept, self.optimizers, added)
        for norm in link.norms:
            norm.get_buffer("running_var")[len(kept) :] = 1
            if norm.affine:
                norm.weight.data[len(kept) :] = 1
        if isinstance(link.layer, PartialConv2d):
            link.layer.areas[len(kept) :] = True
        if isinstance(following.layer, PartialConv2d):
            following.layer.areas[:, len(kept) :] = True

    def zero_dormant(self) -> None:
        for link in self.links:
            link.weight.mul_(link.live)

    def make_seed(self, width: float, density: float) -> None:
        """Thin an untrained network to a share of its width and of its connections. No unit is left out."""
        for index, link in enumerate(self.links[:-1]):
            self.keep_units(index, torch.arange(max(1, round(width * link.width))))
        for index, link in enumerate(self.links):
            draws = torch.rand(link.weight.shape).to(link.weight.device)
            live = (draws < density) | (draws == draws.flatten(1).amin(1).view(-1, *[1] * (draws.ndim - 1)))
            if index:
                by_unit = self.by_unit(index - 1, draws)
                others = [axis for axis in range(by_unit.ndim) if axis != 1]
                live |= (by_unit == by_unit.amin(others, keepdim=True)).flatten(1, 2)
            link.live.copy_(live)
            # Fewer weights must each be larger to give sums of the same size.
            link.weight.mul_(live / live.float().mean().sqrt())
