"""From a float model to a saved file and its scores, and how long that will take."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from edgesift.calibrate import calibrate
from edgesift.images import Splits
from edgesift.learn.batches import spread
from edgesift.model import SPEEDS, Array, Model, Speed, save_model
from edgesift.model.quantize import quantize
from edgesift.runtime import evaluate, load

Precision: TypeAlias = Literal["auto", "int8", "float"]
_T = TypeVar("_T")

_IMAGES_FOR_RANGES = 256
_ALLOWED_LOSS = 0.005
_FLOAT_SLOWDOWN = 3


@dataclass(frozen=True)
class Score:
    """The saved file at one speed."""

    validation: float
    test: float
    mean_macs: float


def finish(model: Model, splits: Splits, precision: Precision, path: Path) -> None:
    """Quantise a float model, calibrate it and save it. Its notes say which precision it got."""
    chosen = model
    if precision != "float":
        chosen = quantize(model, spread(splits.train, _IMAGES_FOR_RANGES).pixels(slice(None)))
    if precision == "auto":
        before, after = (evaluate(load(each), splits.validation, "slow").correct for each in (model, chosen))
        if loses_too_much(before, after):
            chosen = model
    notes = {**model.notes, "precision": "float" if chosen is model else "int8"}
    calibrated = calibrate(chosen, splits.validation, splits.calibration)
    save_model(replace(calibrated, seen=splits.fingerprints, notes=notes), path)


def loses_too_much(before: Array, after: Array) -> bool:
    """Whether accuracy fell by half a point plus two standard errors. Each array marks right answers."""
    lost, gained = int((before & ~after).sum()), int((after & ~before).sum())
    return lost - gained > _ALLOWED_LOSS * len(before) + 2 * math.sqrt(lost + gained)


def score(path: Path, splits: Splits) -> dict[Speed, Score]:
    classifier = load(path)
    scores = {}
    for speed in SPEEDS:
        validation, test = (evaluate(classifier, part, speed) for part in (splits.validation, splits.test))
        scores[speed] = Score(validation.accuracy, test.accuracy, test.mean_macs)
    return scores


def seconds_to_finish(model: Model, splits: Splits, precision: Precision) -> float:
    """What `finish` and `score` will take, from a short rehearsal on an untrained model of the same shape."""
    images = spread(splits.train, 32)
    pixels = images.pixels(slice(None))
    quantising = 0.0
    if precision != "float":
        _, least = _timed(lambda: quantize(model, pixels[:1]))
        quantised, more = _timed(lambda: quantize(model, pixels))
        quantising = least + max(0, more - least) * min(_IMAGES_FOR_RANGES, len(splits.train)) / len(pixels)
    classifier, compiling = _timed(lambda: load(model if precision == "float" else quantised))
    _, running = _timed(lambda: evaluate(classifier, images, "slow"))
    # The four speeds together cost about three runs of the whole network.
    runs = 4 * len(splits.validation) + len(splits.calibration) + 3 * len(splits.test)
    compilations = 2
    if precision == "auto":
        runs, compilations = runs + (1 + _FLOAT_SLOWDOWN) * len(splits.validation), 4
    return quantising + compilations * compiling + runs * running / len(images)


def _timed(work: Callable[[], _T]) -> tuple[_T, float]:
    start = time.monotonic()
    return work(), time.monotonic() - start
