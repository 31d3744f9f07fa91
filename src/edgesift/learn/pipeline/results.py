"""The saved file's scores."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgesift.images import LabelledImages, Splits
from edgesift.model import SPEEDS, Model, Speed
from edgesift.runtime import evaluate, load
from edgesift.runtime.accuracy import Accuracy, Difference

_FOR_MACS = 32


@dataclass(frozen=True)
class Score:
    """The saved file at one speed. An empty split has no accuracy."""

    validation: float | None
    test: float | None
    mean_macs: float


@dataclass(frozen=True)
class Trained:
    model: Model
    """As loaded from the saved file."""
    splits: Splits
    scores: dict[Speed, Score]
    seconds: float
    accuracy: Accuracy | None
    """On the test images, at speed auto."""
    gain: Difference | None = None
    """Over the model that it started from, on the same images."""


def scored(path: Path, splits: Splits, started: float) -> Trained:
    classifier = load(path)
    scores, tests = {}, {}
    for speed in SPEEDS:
        validation, test = (
            evaluate(classifier, part, speed) if part else None for part in (splits.validation, splits.test)
        )
        macs = (test or evaluate(classifier, splits.train.spread(_FOR_MACS), speed)).mean_macs
        scores[speed] = Score(
            validation.accuracy if validation else None, test.accuracy if test else None, macs
        )
        tests[speed] = Accuracy.of(test.correct, splits.test.visits) if test else None
    return Trained(classifier.model, splits, scores, time.monotonic() - started, tests["auto"])


def compared(trained: Trained, old: Model, test: LabelledImages) -> Trained:
    """`test` is the test split as the old model takes it. That one is wrong on any class that it lacks."""
    classifier, is_known = load(old), np.isin(test.classes, old.classes)[test.labels]
    old_correct = np.zeros(len(test), bool)
    if is_known.any():
        old_correct[is_known] = evaluate(classifier, test.subset(is_known)).correct
    correct = evaluate(load(trained.model), trained.splits.test).correct
    return replace(trained, gain=Difference.of(correct, old_correct, test.visits))
