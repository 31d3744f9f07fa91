"""Structured channel pruning by first-order Taylor importance (Molchanov and others, 2019)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
import torch_pruning
from torch import Tensor, nn
from torch.optim import Optimizer

from edgesift.compiler.targets import host_target
from edgesift.learn.engine.loop import Callback, Run
from edgesift.learn.engine.phase import Phase
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.base import Method
from edgesift.learn.nn.macs import layer_macs, total_macs
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.surgery import INPUTS, NORMS, OUTPUTS, keep_channels

_CUTS = 8
_STEPS_TO_AVERAGE = 48
_FEWEST_LANES = 8


@dataclass
class Group:
    """Channels that must be removed together, tied by shortcuts, depthwise layers and concatenations."""

    width: int
    members: list[tuple[nn.Module, int, Tensor, Tensor]]
    """A layer, its axis, its places along that, and the group's channel for each."""

    def readers(self) -> list[tuple[nn.Module, Tensor, Tensor]]:
        return [(layer, places, channels) for layer, axis, places, channels in self.members if axis == INPUTS]


def channel_groups(module: nn.Module, example: Tensor) -> list[Group]:
    """Those that can lose channels: not the logits, nor any that meet a layer of fixed width."""
    with evaluating(module), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        graph = torch_pruning.DependencyGraph().build_dependency(
            module,
            example,
            forward_fn=_as_in_training,
            ignored_params=[each for name, each in module.named_parameters() if "log_scale" in name],
        )
    groups = []
    for found in graph.get_all_groups():
        group = Group(len(found[0].idxs), [])
        for item in found.items:
            layer = item.dep.target.module
            axis = OUTPUTS if graph.is_out_channel_pruning_fn(item.dep.handler) else INPUTS
            # The graph also has a node for each step that holds no values of its own.
            if isinstance(layer, nn.Parameter) or layer.state_dict():
                group.members.append((layer, axis, torch.tensor(item.idxs), torch.tensor(item.root_idxs)))
        if group.readers() and all(_can_change(layer) for layer, *_ in group.members):
            groups.append(group)
    return groups


def remove_channels(removals: Sequence[tuple[Group, Tensor]], optimizers: Sequence[Optimizer] = ()) -> None:
    """All at once, since groups may share a layer and each knows its places as they are now."""
    gone: dict[tuple[nn.Module, int], list[Tensor]] = {}
    for group, unwanted in removals:
        for layer, axis, places, channels in group.members:
            gone.setdefault((layer, axis), []).append(places[torch.isin(channels, unwanted)])
    for (layer, axis), parts in gone.items():
        places = torch.arange(next(iter(layer.state_dict().values())).shape[axis])
        keep_channels(layer, axis, places[~torch.isin(places, torch.cat(parts))], optimizers)


@dataclass
class PruneChannels(Callback):
    """Remove channels, in a few cuts between `start` and `end` of the run, until `share` of the MACs is left.

    Widths become multiples of `multiple`, by default this CPU's vector. The channels that go are those whose
    removal would change the loss least, to first order, for the multiply-adds that they save.
    """

    share: float
    multiple: int = field(default_factory=lambda: max(_FEWEST_LANES, host_target().lanes))
    start: float = 0.1
    end: float = 0.45

    def after_backward(self, run: Run) -> None:
        state = run.memory.setdefault("channels", {"cuts": 0, "grads": {}})
        for name, layer in run.module.named_modules() if state["cuts"] < _CUTS else ():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.grad is not None:
                # The loss's gradient for a gate on each input channel.
                grads = (layer.weight.data * layer.weight.grad).sum([0, *range(2, layer.weight.ndim)])
                state["grads"][name] = [*state["grads"].get(name, []), grads][-_STEPS_TO_AVERAGE:]

    def after_step(self, run: Run) -> None:
        state = run.memory["channels"]
        due = sum(
            run.progress >= self.start + (self.end - self.start) * cut / (_CUTS - 1) for cut in range(_CUTS)
        )
        if due > state["cuts"]:
            macs = layer_macs(run.module, run.batches.shape)
            goal = state.setdefault("macs", sum(macs.values())) * self.share ** (due / _CUTS)
            grads = {
                run.module.get_submodule(name): torch.stack([each.cpu() for each in own])
                for name, own in state["grads"].items()
            }
            groups = channel_groups(run.module, run.batches.inputs(run.batches.images.pixels(slice(2))))
            remove_channels(self._choose(groups, grads, macs, goal), run.optimizers)
            state["cuts"], state["grads"] = due, {}

    def on_end(self, run: Run) -> None:
        if run.progress >= 1:
            left = total_macs(run.module, run.batches.shape) / run.memory["channels"]["macs"]
            if left > self.share:
                note(f"pruning left {left:.0%} of the multiply-adds, not {self.share:.0%}: no more can go")

    def _choose(
        self, groups: list[Group], grads: dict[nn.Module, Tensor], macs: dict[nn.Module, int], goal: float
    ) -> list[tuple[Group, Tensor]]:
        ranked = [_taylor_importance(group, grads).sort() for group in groups]
        removed = [0] * len(groups)

        def macs_left(counts: list[int]) -> float:
            left = {layer: [1.0, 1.0] for layer in macs}
            for group, count in zip(groups, counts, strict=True):
                for layer, axis, places, _ in group.members:
                    if layer in left:
                        size = layer.get_parameter("weight").shape[axis]
                        left[layer][axis] -= count / group.width * len(places) / size
            return sum(macs[layer] * outputs * inputs for layer, (outputs, inputs) in left.items())

        while (now := macs_left(removed)) > goal:
            options = []
            for index, (group, count) in enumerate(zip(groups, removed, strict=True)):
                width = (group.width - count - 1) // self.multiple * self.multiple
                if width:
                    trial = [*removed[:index], group.width - width, *removed[index + 1 :]]
                    importance = float(ranked[index].values[count : trial[index]].sum())
                    options.append((importance / max(now - macs_left(trial), 1), trial))
            if not options:
                break
            removed = min(options)[1]
        return [
            (group, own.indices[:count]) for group, own, count in zip(groups, ranked, removed, strict=True)
        ]


def _as_in_training(module: nn.Module, images: Tensor) -> object:
    """A method may use layers of its own in training only. Batch norm's statistics stay as they are."""
    for part in module.modules():
        part.training = not isinstance(part, NORMS)
    return module(images)


def _taylor_importance(group: Group, grads: dict[nn.Module, Tensor]) -> Tensor:
    """For each channel, the mean squared gradient of one gate on it before all of its readers."""
    total = torch.zeros(len(next(iter(grads.values()))), group.width)
    for layer, places, channels in group.readers():
        if layer in grads:
            total.index_add_(1, channels, grads[layer][:, places].float())
    return total.square().mean(0)


def _can_change(layer: object) -> bool:
    if isinstance(layer, nn.Conv2d):
        return layer.groups == 1 or layer.groups == layer.in_channels == layer.out_channels
    return isinstance(layer, (nn.Linear, *NORMS))


@dataclass
class ChannelPruning(Method):
    keep: float

    def edit(self, student: Phase) -> Phase:
        return replace(student, callbacks=[*student.callbacks, PruneChannels(self.keep)])
