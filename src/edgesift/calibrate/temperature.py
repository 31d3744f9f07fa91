"""Temperature scaling: the one divisor of the logits that makes confidences match accuracy."""

from dataclasses import replace

import numpy as np

from edgesift.calibrate.stage_logits import Answers
from edgesift.model import Array, Model

_COLDEST, _HOTTEST = 0.05, 20.0


def with_temperatures(model: Model, answers: Answers) -> Model:
    stages = (
        replace(stage, temperature=fit_temperature(logits, answers.labels))
        for stage, logits in zip(model.stages, answers.logits, strict=True)
    )
    return replace(model, stages=tuple(stages))


def fit_temperature(logits: Array, labels: Array) -> float:
    """The temperature with the least cross-entropy on logits (N, classes); 1 if there are none."""
    if not len(labels):
        return 1.0
    logits = logits - logits.max(axis=1, keepdims=True)
    # Platt's targets: a few images that are all right must not buy certainty.
    doubt = 1 / (len(labels) + 2)
    right = logits[np.arange(len(labels)), labels]
    target = np.mean((1 - doubt) * right + doubt * (logits.sum(axis=1) - right) / (logits.shape[1] - 1))
    # The loss is least where the expected logit equals the target's, and that expectation falls with heat.
    low, high = _COLDEST, _HOTTEST
    while high / low > 1.001:
        middle = (low * high) ** 0.5
        odds = np.exp(logits / middle)
        if np.mean((odds * logits).sum(axis=1) / odds.sum(axis=1)) > target:
            low = middle
        else:
            high = middle
    return float(high)


def cross_entropy(logits: Array, labels: Array) -> float:
    logits = logits - logits.max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]))
