"""Temperature-scaled softmax over the last axis, for every probability that is shown or fitted.

Stop rules alone use another form, `Stage.confidence`, in fixed point so that every CPU stops alike.
"""

import numpy as np

from edgesift.model.tensor import Array


def unnormalised_softmax(logits: Array, temperature: Array | float = 1.0) -> Array:
    """Each class's probability as a multiple of the top class's, which gets exactly 1."""
    weights: Array = np.exp((logits - np.maximum.reduce(logits, axis=-1, keepdims=True)) / temperature)
    return weights


def softmax(logits: Array, temperature: Array | float = 1.0) -> Array:
    weights = unnormalised_softmax(logits, temperature)
    probabilities: Array = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def confidence(logits: Array, temperature: Array | float = 1.0) -> Array:
    """The top class's probability, in float64."""
    top: Array = 1 / np.add.reduce(unnormalised_softmax(logits, temperature), axis=-1, dtype=np.float64)
    return top
