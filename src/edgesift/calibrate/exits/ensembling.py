"""Logit ensembling: a cascade's member averages its logits with those of the members that ran before it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgesift.calibrate.goal import Goal
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.calibrate.temperature import cross_entropy, fit_temperature
from edgesift.model import Array, Blend, Model
from edgesift.model.cascade import networks
from edgesift.model.costs import work

_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)


def with_averaging(model: Model, early: Sequence[int], validation: StageLogits, goal: Goal) -> Model:
    """Each selected stage mixes in the share of an earlier member's logits that best fits validation.

    An average costs its members' work, so none is kept that would make a stage costlier than the last.
    """
    alone: list[int] = []
    while True:
        averaged = _averaged(model, early, alone, validation, goal)
        spent = [work(averaged, averaged.ops_for([k])) for k in range(len(model.stages))]
        if not (costlier := [k for k in early if spent[k] > spent[-1] and k not in alone]):
            return averaged
        alone += costlier


def _averaged(
    model: Model, early: Sequence[int], alone: Sequence[int], validation: StageLogits, goal: Goal
) -> Model:
    stages, logits, network = list(model.stages), validation.logits.copy(), networks(model)
    selected = [*early, len(stages) - 1] if goal.average else []
    for index in selected:
        earlier = next((k for k in reversed(selected) if k < index and network[k] != network[index]), None)
        if earlier is None or index in alone:
            continue
        stage = stages[index]
        tempered = [logits[k] / stages[k].temperature for k in (index, earlier)]
        _, share, temperature = min(_fit(tempered, share, validation.labels) for share in _SHARES)
        if share:
            own, other = (1 - share) / stage.temperature, share / stages[earlier].temperature
            inputs = stage.logits, stages[earlier].logits
            blend = Blend(name=f"{stage.logits}.average", inputs=inputs, weights=(own, other))
            stages[index] = replace(stage, ops=(*stage.ops, blend), temperature=temperature)
            logits[index] = own * logits[index] + other * logits[earlier]
    return replace(model, stages=tuple(stages))


def after_averaging(model: Model, alone: StageLogits) -> StageLogits:
    """The model's answers, bit for bit, from those that its stages give without averaging."""
    logits = {}
    for stage, own in zip(model.stages, alone.logits, strict=True):
        op, logits[stage.logits] = stage.ops[-1], own
        if isinstance(op, Blend):
            logits[op.name] = op.apply(
                [own, logits[op.inputs[1]]], [model.tensors[name] for name in op.inputs]
            )
    return replace(alone, logits=np.stack(list(logits.values())))


def _fit(pair: Sequence[Array], share: float, labels: Array) -> tuple[float, float, float]:
    mixed = (1 - share) * pair[0] + share * pair[1]
    temperature = fit_temperature(mixed, labels)
    return cross_entropy(mixed / temperature, labels), share, temperature
