"""Temperatures, and stop rules with a statistical bound on what they lose."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesift.calibrate.precision import Precision, precision_of, with_precision
from edgesift.calibrate.temperature import fit_temperature
from edgesift.calibrate.thresholds import boldest_safe_threshold
from edgesift.images import LabelledImages, Splits
from edgesift.model import Array, Model, Threshold, save_model
from edgesift.runtime import Classifier, load
from edgesift.runtime.evaluation import labels_for

__all__ = ["Precision", "calibrate", "finish"]


def finish(model: Model, splits: Splits, precision: Precision, path: Path) -> None:
    """Quantise a float model, calibrate it and save it. Its notes say which precision it got."""
    model = calibrate(with_precision(model, splits, precision), splits.validation, splits.calibration)
    save_model(
        replace(model, seen=splits.fingerprints, notes={**model.notes, "precision": precision_of(model)}),
        path,
    )


def calibrate(model: Model, validation: LabelledImages, calibration: LabelledImages) -> Model:
    """Fit each stage's temperature on `validation`, then the stop rules on `calibration`."""
    classifier = load(model)
    labels = labels_for(classifier, validation)
    stages = [
        replace(stage, stop=None, temperature=fit_temperature(logits, labels))
        for stage, logits in zip(model.stages, _stage_logits(classifier, validation), strict=True)
    ]
    if len(stages) > 1:
        logits = _stage_logits(classifier, calibration)
        threshold = boldest_safe_threshold(
            confidences=np.stack(
                [stage.confidence(scores) for stage, scores in zip(stages, logits, strict=True)]
            ),
            correct=logits.argmax(axis=-1) == labels_for(classifier, calibration),
        )
        if threshold is not None:
            stages[:-1] = [replace(stage, stop=Threshold(threshold)) for stage in stages[:-1]]
    return replace(model, stages=tuple(stages))


def _stage_logits(classifier: Classifier, images: LabelledImages) -> Array:
    """(stages, images, classes)."""
    stages = range(len(classifier.model.stages))
    logits = np.empty((len(stages), len(images), len(classifier.classes)), np.float32)
    for index in range(len(images)):
        logits[:, index] = list(
            classifier.logits_at(images.pixels(slice(index, index + 1))[0], stages).values()
        )
    return logits
