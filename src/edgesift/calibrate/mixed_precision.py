"""Mixed-precision search: int8 or float for each layer, chosen on validation data."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from edgesift.calibrate.temperature import fit_temperature
from edgesift.images import Splits
from edgesift.model import Array, Binarize, Conv, Model
from edgesift.model.quantize import Quantizer
from edgesift.model.softmax import softmax
from edgesift.runtime import load
from edgesift.runtime.evaluation import labels_for

Precision: TypeAlias = Literal["auto", "int8", "float"]
Tuner: TypeAlias = Callable[[Model], Model]

IMAGES_FOR_RANGES = 256
ALLOWED_LOSS = 0.005
_LOSS_WORTH_TUNING = 0.01
_MIN_IMAGES, _MAX_IMAGES = 256, 1000
_MAX_TRIALS = 32


class QuantizationLoss:
    """Estimates how much accuracy another form of a float model would lose, at its last exit.

    Counting right answers on a few hundred images is noisier than the loss to be measured. So each changed
    answer counts its expected regret under the float model's calibrated probabilities.
    """

    def __init__(self, model: Model, splits: Splits) -> None:
        validation, classifier = splits.validation.spread(_MAX_IMAGES), load(model)
        extra = splits.train.spread(max(0, _MIN_IMAGES - len(validation)))
        self._pixels = np.concatenate([images.pixels(slice(None)) for images in (validation, extra)])
        logits = classifier.run(self._pixels, "slow").logits
        temperature = fit_temperature(logits[: len(validation)], labels_for(classifier, validation))
        probabilities = softmax(logits, temperature)
        self._regrets: Array = probabilities.max(axis=1, keepdims=True) - probabilities

    def loss(self, model: Model) -> float:
        """With one standard error added, so that a lucky sample does not pass a poor model."""
        answers = load(model).run(self._pixels, "slow").logits.argmax(axis=1)
        regrets = self._regrets[np.arange(len(answers)), answers]
        return float(regrets.mean() + regrets.std() / math.sqrt(len(regrets)))


def with_precision(
    model: Model, splits: Splits, precision: Precision, tune: Tuner | None = None, seconds: float = math.inf
) -> Model:
    """A float model at a precision. "auto" is int8, but for as many sensitive layers as accuracy needs.

    `tune` is tried on an int8 model that loses over a point. It and the search get `seconds` in all.
    """
    if precision == "float":
        return model
    quantizer = quantizer_for(model, splits)
    int8 = quantizer.quantize()
    # Any rounding flips some of a binary network's signs, which the estimate would mistake for a loss.
    if (precision == "int8" and tune is None) or any(isinstance(op, Binarize) for op in model.ops):
        return int8
    estimator = QuantizationLoss(model, splits)
    loss, deadline = estimator.loss(int8), time.monotonic() + seconds
    if tune and loss > _LOSS_WORTH_TUNING:
        tuned = tune(int8)
        loss, int8 = min((loss, int8), (estimator.loss(tuned), tuned), key=lambda choice: choice[0])
    if precision == "int8" or loss <= ALLOWED_LOSS:
        return int8
    return search_mixed_precision(quantizer, estimator, deadline)


def quantizer_for(model: Model, splits: Splits) -> Quantizer:
    return Quantizer(model, splits.train.spread(IMAGES_FOR_RANGES).pixels(slice(None)))


def search_mixed_precision(
    quantizer: Quantizer, estimator: QuantizationLoss, deadline: float = math.inf
) -> Model:
    """Greedy bisection: move runs of layers to int8 while the loss is allowed, and halve a run that fails.

    Whatever is untried at `deadline`, a `time.monotonic()`, stays in float.
    """
    best = quantizer.model
    layers = [op.name for op in best.ops if isinstance(op, Conv)]
    in_float, runs = set(layers), deque(_halves(layers))
    for _ in range(_MAX_TRIALS):
        if not runs or time.monotonic() > deadline:
            break
        run = runs.popleft()
        trial = quantizer.quantize(in_float - set(run))
        # Half, because the best of many trials looks better on these images than it is.
        if estimator.loss(trial) <= ALLOWED_LOSS / 2:
            best, in_float = trial, in_float - set(run)
        else:
            runs.extend(_halves(run))
    return best


def _halves(layers: list[str]) -> list[list[str]]:
    """The later half first, as the early layers of a network tend to be the sensitive ones."""
    return [layers[len(layers) // 2 :], layers[: len(layers) // 2]] if len(layers) > 1 else []


def precision_of(model: Model) -> str:
    layers = [op for op in model.ops if isinstance(op, Conv)]
    floats = sum(op.is_float for op in layers)
    if floats == len(layers):
        return "float"
    if binary := sum(op.is_binary and not op.is_float for op in layers):
        return "binary" if binary == len(layers) else f"binary in {binary} of {len(layers)} layers"
    return f"int8, with {floats} of {len(layers)} layers in float" if floats else "int8"
