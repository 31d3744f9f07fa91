"""`edgesift convert`: quantises, calibrates and saves an imported float model, and checks its accuracy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgesift.calibrate import Precision, finish
from edgesift.errors import DataError
from edgesift.images import LabelledData, Splits
from edgesift.model import Array, Model
from edgesift.runtime import Classifier, evaluate, load

_IMAGES_TO_DIAGNOSE = 256
_IMAGES_FOR_A_MIX_UP, _SHARE_FOR_A_MIX_UP = 4, 0.8


@dataclass(frozen=True)
class Accuracies:
    """Accuracies on one split."""

    images: int
    float_network: float
    saved: float


@dataclass(frozen=True, eq=False)
class Converted:
    model: Model
    """As loaded from the saved file."""
    scores: dict[str, Accuracies]
    """For "validation", and for "test" if there were enough images to keep some aside."""
    skipped: list[str]
    doubt: str | None
    """Why the class order or the normalisation looks wrong, if it does."""


def convert(
    model: Model,
    data: LabelledData,
    precision: Precision,
    path: Path,
    log: Callable[[str], object],
    as_bgr: Model | None = None,
) -> Converted:
    """`as_bgr` is the same network fed blue first, which is taken if it is clearly more accurate."""
    if unknown := [name for name in data.classes if name not in model.classes]:
        raise DataError(f"the data has the class {unknown[0]!r}, which is not among the network's classes")
    splits = _splits(data, model, log)
    for reason in splits.skipped:
        log(f"skipped {reason}")
    original = load(model)
    labels, answers = _answers(original, splits)
    if as_bgr:
        swapped = load(as_bgr)
        _, others = _answers(swapped, splits)
        gains = (others == labels).astype(int) - (answers == labels)
        if gains.sum() > 2 * np.sqrt(np.count_nonzero(gains)):
            log(
                f"feeding the network BGR, on which it scores {np.mean(others == labels):.0%} against "
                f"{np.mean(answers == labels):.0%}; if the class order is the cause, give --rgb and --classes"
            )
            model, original, answers = as_bgr, swapped, others
    doubt = _diagnosis(labels, answers, model.classes)
    finish(model, splits, precision, path)
    saved = load(path)
    scores = {
        name: Accuracies(len(images), evaluate(original, images).accuracy, evaluate(saved, images).accuracy)
        for name, images in (("validation", splits.validation), ("test", splits.test))
        if len(images)
    }
    return Converted(saved.model, scores, splits.skipped, doubt)


def _splits(data: LabelledData, model: Model, log: Callable[[str], object]) -> Splits:
    """No weights are fitted here, so images too few to divide can still give the ranges for int8."""
    try:
        return data.split(model.preprocessing)
    except DataError:
        images, skipped = data.for_evaluation(model.preprocessing)
        if len(images) + len(skipped) < len(data):
            raise  # These are the data's test images, which must shape nothing.
    log(f"the {len(images):,} images cannot be split, so all of them shape the model and none tests it")
    none = images.subset(slice(0))
    return Splits(images, images, none, none, skipped)


def _answers(classifier: Classifier, splits: Splits) -> tuple[Array, Array]:
    """Labels and answers. Training images are included, since a small split cannot be told from chance."""
    parts = [splits.validation] if splits.train is splits.validation else [splits.validation, splits.train]
    results = [evaluate(classifier, part.spread(_IMAGES_TO_DIAGNOSE)) for part in parts]
    labels = np.concatenate([result.labels for result in results])
    return labels, np.concatenate([result.answers for result in results])


def _diagnosis(labels: Array, answers: Array, classes: tuple[str, ...]) -> str | None:
    if _near_chance(labels, answers, len(classes)):
        return (
            f"the network scores near chance ({np.mean(labels == answers):.0%} of {len(labels):,} "
            "images): the likely cause is the class order (--classes) or the normalisation (--mean, --std)"
        )
    if pair := _mixed_up(labels, answers):
        truth, answer = (classes[index] for index in pair)
        return f"the network calls nearly every {truth!r} {answer!r}: check the class order (--classes)"
    return None


def _near_chance(labels: Array, answers: Array, classes: int) -> bool:
    """By the mean recall, so that always naming the commonest class counts as chance."""
    present = np.unique(labels)
    recall = np.mean([np.mean(answers[labels == label] == label) for label in present])
    chance = max(1 / classes, np.isin(answers, present).mean() / len(present) if len(present) > 1 else 0)
    return bool(recall < chance + min((1 - chance) / 4, max(2 * chance, 0.05)))


def _mixed_up(labels: Array, answers: Array) -> tuple[int, int] | None:
    """A class taken for one that is itself taken for another, as when some names are out of order."""
    usual = {}
    for label in np.unique(labels).tolist():
        counts = np.bincount(answers[labels == label])
        if counts.max() >= max(_IMAGES_FOR_A_MIX_UP, _SHARE_FOR_A_MIX_UP * counts.sum()):
            usual[label] = int(counts.argmax())
    return next(
        ((label, answer) for label, answer in usual.items() if usual.get(answer, answer) != answer), None
    )
