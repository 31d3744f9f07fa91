"""Temperature scaling (Guo and others, 2017): one divisor of the logits fits confidence to accuracy."""

from dataclasses import replace

import numpy as np

from edgesift.calibrate.stage_logits import StageLogits
from edgesift.model import Array, Model
from edgesift.model.softmax import softmax

_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.05, 20.0


def with_temperatures(model: Model, answers: StageLogits) -> Model:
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
    # Platt's smoothed targets, or a few images that are all right would drive the temperature to 0.
    epsilon = 1 / (len(labels) + 2)
    right = logits[np.arange(len(labels)), labels]
    target = np.mean((1 - epsilon) * right + epsilon * (logits.sum(axis=1) - right) / (logits.shape[1] - 1))
    # Bisection: the loss is least where the expected logit, which falls with temperature, is the target's.
    low, high = _MIN_TEMPERATURE, _MAX_TEMPERATURE
    while high / low > 1.001:
        middle = (low * high) ** 0.5
        expected = np.mean((softmax(logits, middle) * logits).sum(axis=1))
        low, high = (middle, high) if expected > target else (low, middle)
    return float(high)


def cross_entropy(logits: Array, labels: Array) -> float:
    logits = logits - logits.max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]))
