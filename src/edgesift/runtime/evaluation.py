"""Accuracy and cost on labelled images."""

import math
from dataclasses import dataclass

import numpy as np

from edgesift.errors import DataError, listed
from edgesift.images import LabelledImages
from edgesift.model import Array, Speed, costs
from edgesift.model.softmax import confidence
from edgesift.runtime.classifier import Classifier

_BATCH_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry for each image. Labels and answers index the model's classes."""

    labels: Array
    answers: Array
    exits: Array
    confidences: Array
    mean_macs: float
    unfamiliar: Array

    @property
    def images(self) -> int:
        return len(self.labels)

    @property
    def correct(self) -> Array:
        return np.equal(self.labels, self.answers)

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def mistakes(self) -> Array:
        """The images with a wrong answer, the most confident first."""
        wrong = np.flatnonzero(~self.correct)
        return wrong[np.argsort(-self.confidences[wrong], kind="stable")]

    def typical(self, count: int) -> Array:
        """At most so many images, in a mixed order, which stop at each exit as often as all do."""
        count = min(count, self.images)
        chosen = np.argsort(self.exits)[(2 * np.arange(count) + 1) * self.images // (2 * count)]
        return np.random.default_rng(0).permutation(chosen)

    def accuracy_by(self, groups: Array) -> dict[int, tuple[int, float]]:
        """The count and the accuracy for each value in `groups`, such as `labels` or `exits`."""
        counts, right = np.bincount(groups), np.bincount(groups, self.correct)
        return {
            int(group): (int(counts[group]), float(right[group] / counts[group]))
            for group in counts.nonzero()[0]
        }


def evaluate(classifier: Classifier, images: LabelledImages, speed: Speed = "auto") -> Evaluation:
    if not len(images):
        raise DataError("there are no images to evaluate")
    labels = labels_for(classifier, images)
    each = math.prod(classifier.model.preprocessing.shape) + 4 * len(classifier.classes)
    temperatures = np.array([stage.temperature for stage in classifier.model.stages], np.float32)
    parts = []
    for batch in images.batches(max(1, _BATCH_BYTES // each)):
        result = classifier.run(pixels := batch.pixels(slice(None)), speed)
        top = confidence(np.nan_to_num(result.logits), temperatures[result.exit, None])
        parts.append((result.logits.argmax(1), result.exit.astype(int), top, classifier.unfamiliar(pixels)))
    answers, exits, confidences, unfamiliar = map(np.concatenate, zip(*parts, strict=True))
    spent = costs.macs_by_exit(classifier.model, speed)
    mean_macs = float(np.mean([spent[index] for index in exits.tolist()]))
    return Evaluation(labels, answers, exits, confidences, mean_macs, unfamiliar)


def labels_for(classifier: Classifier, images: LabelledImages) -> Array:
    """The images' labels as indices into the model's classes, matched by name."""
    known = {name: index for index, name in enumerate(classifier.classes)}
    labels: Array = np.array([known.get(name, -1) for name in images.classes])[images.labels]
    if (labels < 0).any():
        unknown = images.classes[images.labels[labels.argmin()]]
        knows = listed(classifier.classes)
        raise DataError(
            f"the data has the class {unknown!r}, which the model does not know; it knows {knows}"
        )
    return labels
