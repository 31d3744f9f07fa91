"""Temperatures, and stop rules with a statistical bound on what they lose."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesift.calibrate.precision import Precision, Tuner, precision_of, with_precision
from edgesift.calibrate.stopping import Outcomes, with_stop_rules
from edgesift.calibrate.temperature import fit_temperature
from edgesift.images import LabelledImages, Splits
from edgesift.model import Array, Model, save_model
from edgesift.runtime import Classifier, load
from edgesift.runtime.evaluation import labels_for

__all__ = ["Precision", "calibrate", "finish"]


def finish(
    model: Model,
    splits: Splits,
    precision: Precision,
    path: Path,
    tune: Tuner | None = None,
    seconds: float = math.inf,
) -> None:
    """Bring a float model to a precision (see `with_precision`), calibrate it and save it."""
    model = calibrate(
        with_precision(model, splits, precision, tune, seconds), splits.validation, splits.calibration
    )
    save_model(
        replace(model, seen=splits.fingerprints, notes={**model.notes, "precision": precision_of(model)}),
        path,
    )


def calibrate(model: Model, validation: LabelledImages, calibration: LabelledImages) -> Model:
    """Fit temperatures and choose exits on `validation`; set their threshold on `calibration`."""
    classifier = load(model)
    logits, labels = _stage_logits(classifier, validation), labels_for(classifier, validation)
    stages = (
        replace(stage, stop=None, temperature=fit_temperature(scores, labels))
        for stage, scores in zip(model.stages, logits, strict=True)
    )
    model = replace(model, stages=tuple(stages))
    if len(model.stages) == 1:
        return model
    held_out = Outcomes.of(model, _stage_logits(classifier, calibration), labels_for(classifier, calibration))
    return with_stop_rules(model, Outcomes.of(model, logits, labels), held_out)


def _stage_logits(classifier: Classifier, images: LabelledImages) -> Array:
    """(stages, images, classes)."""
    stages = range(len(classifier.model.stages))
    logits = np.empty((len(stages), len(images), len(classifier.classes)), np.float32)
    for index in range(len(images)):
        logits[:, index] = list(
            classifier.logits_at(images.pixels(slice(index, index + 1))[0], stages).values()
        )
    return logits
