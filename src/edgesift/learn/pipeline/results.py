"""After training: the saved file's scores, and how long finishing and scoring will take."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from edgesift.calibrate import Goal
from edgesift.calibrate.exits.risk_control import images_needed
from edgesift.calibrate.mixed_precision import IMAGES_FOR_RANGES, Precision
from edgesift.calibrate.stage_logits import Answers
from edgesift.images import Splits
from edgesift.model import SPEEDS, Model, Speed
from edgesift.model.quantize import quantize
from edgesift.runtime import evaluate, load
from edgesift.runtime.accuracy import Accuracy

_T = TypeVar("_T")

_FLOAT_SLOWDOWN = 3
_SECONDS_FOR_A_POLICY = 0.7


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


def rehearsal(model: Model, splits: Splits) -> Model:
    """An untrained model in int8, which is as quick as the trained one will be."""
    return quantize(model, splits.train.spread(8).pixels(slice(None)))


def seconds_to_finish(model: Model, splits: Splits, precision: Precision) -> float:
    """What `finish` and `scored` will take, from a short trial on an untrained model of the same shape."""
    images = splits.train.spread(32)
    pixels = images.pixels(slice(None))
    quantising = 0.0
    if precision != "float":
        _, least = _timed(lambda: quantize(model, pixels[:1]))
        quantised, more = _timed(lambda: quantize(model, pixels))
        quantising = least + max(0, more - least) * min(IMAGES_FOR_RANGES, len(splits.train)) / len(pixels)
    classifier, compiling = _timed(lambda: load(model if precision == "float" else quantised))
    _, running = _timed(lambda: Answers.of(classifier, images))
    # The four speeds together cost about three runs of the whole network.
    runs = 4 * len(splits.validation) + len(splits.calibration) + 3 * len(splits.test)
    compilations = 2
    if precision != "float":
        runs, compilations = runs + (1 + _FLOAT_SLOWDOWN) * len(splits.validation), 4
    may_stop = len(splits.calibration) >= images_needed(Goal())
    policies = (len(model.stages) - 1) * _SECONDS_FOR_A_POLICY * may_stop
    return quantising + policies + compilations * compiling + runs * running / len(images)


def _timed(work: Callable[[], _T]) -> tuple[_T, float]:
    start = time.monotonic()
    return work(), time.monotonic() - start
