"""NeST's grow-and-prune loop, as a callback: rounds of training, validating and changing shape."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from edgesift.images import LabelledImages
from edgesift.learn.engine.loop import Callback, Loss, Run
from edgesift.learn.methods.grow_prune import grow, prune
from edgesift.learn.methods.grow_prune.masked_network import Chain
from edgesift.learn.methods.grow_prune.statistics import LayerStats, probe
from edgesift.learn.nn.surgery import load_any_size
from edgesift.model import Round

_ROUNDS, _FEWEST_STEPS = 200, 10
_GROWING_ENDS, _MASKING_BEGINS = 0.2, 0.75
_NEW_CONNECTIONS, _NEW_UNITS = 0.1, 0.04
_LEAST_PRUNED, _MOST_PRUNED, _REGROWN, _MASKED = 0.02, 0.1, 0.01, 0.03
_BATCHES_TO_PROBE, _IMAGES_FOR_AREAS = 3, 128
_NETWORKS_KEPT = 12


@dataclass
class GrowAndPrune(Callback):
    """Grow a chain until it reaches `accuracy` or `max_parameters`, then prune while it keeps the accuracy.

    The run ends with the smallest network that met the accuracy on `validation` and that `accepts` passes, or
    else with the most accurate. `partial_area` is the most of each convolution's positions to mask.
    """

    chain: Chain
    validation: LabelledImages
    loss: Loss
    accuracy: float
    max_parameters: int
    partial_area: float = 0.0
    accepts: Callable[[], bool] = lambda: True

    rounds: tuple[Round, ...] = ()
    """Set when the run ends."""

    def on_start(self, run: Run) -> None:
        self.chain.optimizers = run.optimizers
        run.memory.setdefault("nest", {"rounds": [], "growing": True, "steps": 0, "mean": {}, "kept": {}})

    def after_step(self, run: Run) -> None:
        self.chain.zero_dormant()
        state = run.memory["nest"]
        state["steps"] += 1
        # Weight averaging, in which later steps count for more: far more accurate than the last weights.
        for name, values in self._tensors().items():
            if state["steps"] == 1:
                state["mean"][name] = values.clone()
            else:
                state["mean"][name] = state["mean"][name].to(values).lerp_(values, 3 / (state["steps"] + 2))
        is_due = run.progress * _ROUNDS >= len(state["rounds"]) + 1 and state["steps"] >= _FEWEST_STEPS
        if is_due or run.progress >= 1:
            for name, values in self._tensors().items():
                values.copy_(state["mean"].pop(name))
            state["steps"] = 0
            accuracy = self._validate(run, state)
            if run.progress < 1:
                self._change(run, state, accuracy)

    def on_end(self, run: Run) -> None:
        if run.progress < 1:
            return
        state = run.memory["nest"]
        for chosen in sorted(state["kept"], key=lambda index: state["rounds"][index][1]):
            load_any_size(run.module, state["kept"][chosen])
            if self.accepts():
                break
        self.rounds = tuple(
            replace(Round(*row), chosen=index == chosen) for index, row in enumerate(state["rounds"])
        )

    def _tensors(self) -> dict[str, Tensor]:
        state = self.chain.network.state_dict()
        return {name: each for name, each in state.items() if each.is_floating_point()}

    def _validate(self, run: Run, state: dict[str, Any]) -> float:
        """Record a round. Keep the most accurate network, and the Pareto front of those on target."""
        answers = run.batches.outputs(run.module, self.validation).argmax(1).numpy()
        accuracy = float((answers == self.validation.labels).mean())
        rounds, kept = state["rounds"], state["kept"]
        rounds.append((run.step / run.batches.per_epoch, self.chain.parameters, accuracy, state["growing"]))
        front: list[int] = []
        for index in sorted([len(rounds) - 1, *kept], key=lambda k: (rounds[k][1], -rounds[k][2])):
            if not front or rounds[index][2] > rounds[front[-1]][2]:
                front.append(index)
        on_target = [index for index in front if rounds[index][2] >= self.accuracy]
        state["kept"] = {
            index: kept.get(index) or copy.deepcopy(run.module.state_dict())
            for index in (*on_target[:_NETWORKS_KEPT], front[-1])
        }
        return accuracy

    def _change(self, run: Run, state: dict[str, Any], accuracy: float) -> None:
        chain, allowed = self.chain, max(1 - self.accuracy, 1 / len(self.validation))
        stats = probe(chain, self.loss, (run.batches.at(run.step + k) for k in range(_BATCHES_TO_PROBE)))
        is_full = chain.parameters * (1 + _NEW_CONNECTIONS / 2) > self.max_parameters
        state["growing"] &= accuracy < self.accuracy and run.progress < _GROWING_ENDS and not is_full
        slack = (accuracy - self.accuracy) / allowed
        if state["growing"]:
            self._grow(run, stats)
        elif slack < 0:
            if is_full:
                self._prune(stats, _REGROWN)
            self._grow_connections(stats, _REGROWN)
        else:
            self._prune(stats, min(_LEAST_PRUNED + slack / 5, _MOST_PRUNED))
            if run.progress >= _MASKING_BEGINS:
                for link, own in zip(chain.links, stats, strict=True):
                    prune.mask_areas(link, own.inputs[:_IMAGES_FOR_AREAS], _MASKED, self.partial_area)
            prune.remove_dead_units(chain, stats)

    def _prune(self, stats: list[LayerStats], share: float) -> None:
        counts = prune.counts_to_prune(self.chain, stats, share)
        for link, own, count in zip(self.chain.links, stats, counts, strict=True):
            prune.prune_weights(link, own.inputs, count)

    def _grow_connections(self, stats: list[LayerStats], share: float) -> None:
        chain, gradients = self.chain, [own.gradients.mean(0) for own in stats]
        total = min(math.ceil(share * chain.parameters), self.max_parameters - chain.parameters)
        counts = grow.counts_to_grow(chain, gradients, max(0, total))
        for link, gradient, count in zip(chain.links, gradients, counts, strict=True):
            grow.grow_connections(link, gradient, count)

    def _grow(self, run: Run, stats: list[LayerStats]) -> None:
        chain, batch = self.chain, run.batches.at(run.step)
        self._grow_connections(stats, _NEW_CONNECTIONS)

        def loss_now() -> float:
            with torch.no_grad():
                return float(self.loss(run.module(batch.images), batch))

        for index, link in enumerate(chain.links[:-1]):
            bridging = None
            if isinstance(link.layer, nn.Linear):
                bridging = grow.bridging_gradient(stats[index].inputs, stats[index + 1].output_grads)
                # No link bridges from the units that the layer before has gained since the probe.
                bridging = nn.functional.pad(bridging, (0, link.weight.shape[1] - bridging.shape[1]))
            for _ in range(min(math.ceil(_NEW_UNITS * link.width), link.full_width - link.width)):
                if bridging is None:
                    grow.grow_map(chain, index, loss_now)
                else:
                    grow.grow_neuron(chain, index, bridging)
                if chain.parameters > self.max_parameters:
                    chain.keep_units(index, torch.arange(link.width - 1))
                    break
