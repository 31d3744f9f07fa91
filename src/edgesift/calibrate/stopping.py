"""The stop rules of `--speed auto`: which early exits may answer, and how sure they must be."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgesift.calibrate.thresholds import boldest_safe_threshold, first_stops
from edgesift.model import Array, Model, Threshold, costs

_LEAST_SAVING = 0.05
"""Less could turn into a loss on other images."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Both arrays are (stages, images)."""

    confidences: Array
    correct: Array

    @classmethod
    def of(cls, model: Model, logits: Array, labels: Array) -> Self:
        confidences = [stage.confidence(scores) for stage, scores in zip(model.stages, logits, strict=True)]
        return cls(np.stack(confidences), logits.argmax(axis=-1) == labels)


def with_stop_rules(model: Model, validation: Outcomes, calibration: Outcomes) -> Model:
    """An exit that is asked costs its head even when it does not answer, so ask only those that save work."""

    def stopping(early: list[int], outcomes: Outcomes) -> tuple[float, Model]:
        """The mean multiply-adds with these exits at their boldest safe threshold, and that model."""
        rows = [*early, len(model.stages) - 1]
        threshold = boldest_safe_threshold(outcomes.confidences[rows], outcomes.correct[rows])
        if threshold is None:
            return costs.macs(model, model.ops_for(rows[-1:])), model
        stages = (
            replace(stage, stop=Threshold(threshold) if k in early else None)
            for k, stage in enumerate(model.stages)
        )
        stopped = replace(model, stages=tuple(stages))
        spent = np.array(list(costs.macs_by_exit(stopped, "auto").values()))
        return float(spent[first_stops(outcomes.confidences[rows], threshold)].mean()), stopped

    early = list(range(len(model.stages) - 1))
    while len(early) > 1:
        fewer = [[index for index in early if index != dropped] for dropped in early]
        best = min([early, *fewer], key=lambda choice: stopping(choice, validation)[0])
        if best is early:
            break
        early = best
    # Never stopping early loses nothing, so falling back to it keeps the promise.
    (whole, _), (spent, stopped) = stopping([], calibration), stopping(early, calibration)
    return stopped if spent <= (1 - _LEAST_SAVING) * whole else model
