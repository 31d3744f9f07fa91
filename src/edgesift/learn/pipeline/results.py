"""The saved file's scores."""

import time
from dataclasses import dataclass
from pathlib import Path

from edgesift.images import Splits
from edgesift.model import SPEEDS, Model, Speed
from edgesift.runtime import evaluate, load
from edgesift.runtime.accuracy import Accuracy


@dataclass(frozen=True)
class Score:
    """The saved file at one speed."""

    validation: float
    test: float
    mean_macs: float


@dataclass(frozen=True)
class Trained:
    model: Model
    """As loaded from the saved file."""
    splits: Splits
    scores: dict[Speed, Score]
    seconds: float
    accuracy: Accuracy
    """On the test images, at speed auto."""


def scored(path: Path, splits: Splits, started: float) -> Trained:
    classifier = load(path)
    scores, tests = {}, {}
    for speed in SPEEDS:
        validation, test = (evaluate(classifier, part, speed) for part in (splits.validation, splits.test))
        scores[speed] = Score(validation.accuracy, test.accuracy, test.mean_macs)
        tests[speed] = Accuracy.of(test.correct, splits.test.visits)
    return Trained(classifier.model, splits, scores, time.monotonic() - started, tests["auto"])
