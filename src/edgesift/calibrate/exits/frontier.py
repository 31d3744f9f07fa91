"""Accuracy against cost, for a Pareto comparison of thresholds, learned policies and single stages."""

import math
from dataclasses import dataclass

import numpy as np

from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.exits.ensembling import after_averaging
from edgesift.calibrate.exits.threshold_grid import first_stops, policy_grid, threshold_grid, where_stopped
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.images import LabelledImages
from edgesift.model import Array, Blend, Threshold
from edgesift.model.cascade import without_calibration
from edgesift.runtime import Classifier, load

_BATCH_LOGITS = 2**19


@dataclass(frozen=True, eq=False)
class Curve:
    """Points in order of cost."""

    million_macs: Array
    accuracies: Array


@dataclass(frozen=True, eq=False)
class Frontier:
    alone: Curve
    """Each stage, in the model's order, with no other run and no averaging."""
    thresholds: Curve
    policy: Curve | None


def frontier(classifier: Classifier, images: LabelledImages) -> Frontier:
    """For a model of several stages. The curves go through those that auto runs, or else through all."""
    model, separate = classifier.model, without_calibration(classifier.model)
    if any(isinstance(op, Blend) for op in model.ops):
        classifier = load(separate, classifier.target)
    # A batch at a time, since the logits of all images may not fit.
    step, parts = math.ceil(_BATCH_LOGITS / len(model.classes) / len(model.stages)), []
    for batch in images.batches(step):
        own = StageLogits.of(classifier, batch)
        answers = after_averaging(model, own)
        parts.append((own.correct, answers.correct, answers.confidences(model), answers.policy_scores(model)))
    alone, correct, confidences, scores = map(np.hstack, zip(*parts, strict=True))
    cost_model = CostModel.in_macs(model)
    rows = list(model.exits("auto") if len(model.exits("auto")) > 1 else range(len(model.stages)))
    early = [model.stages[index] for index in rows[:-1]]

    def curve(exit_scores: Array, grid: Array, policy_macs: int = 0) -> Curve:
        spent, costs, accuracies = cost_model.spent(model, rows, policy_macs), [], []
        for levels in grid:
            stops = first_stops(exit_scores, levels[None])
            costs.append(spent[stops].mean())
            accuracies.append(where_stopped(correct[rows], stops).mean())
        distinct, first = np.unique(costs, return_index=True)
        return Curve(distinct, np.array(accuracies)[first])

    # In the model's own proportions, so that auto lies on the curve.
    weights = np.array([1 - each.stop.level if isinstance(each.stop, Threshold) else 1 for each in early])
    policies = [stage.policy for stage in early if stage.policy]
    by_policy = scores[rows[:-1]]
    return Frontier(
        Curve(cost_model.alone(separate), alone.mean(axis=1)),
        curve(confidences[rows[:-1]], threshold_grid(weights)),
        curve(by_policy, policy_grid(by_policy), policies[0].macs) if len(policies) == len(early) else None,
    )
