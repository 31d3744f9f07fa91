"""For each class, what the gateway's conformal rule would forward to a subscriber to that class alone."""

import math
from dataclasses import dataclass

import numpy as np

from edgesift.calibrate.stage_logits import StageLogits
from edgesift.images import LabelledImages
from edgesift.model.conformal.rule import RecallRule
from edgesift.model.conformal.thresholds import DEFAULT_RECALL, pool_for
from edgesift.runtime import Classifier, Evaluation

CLASSES_LISTED, CLASSES_DRAWN = 1000, 24
_OTHER_RECALLS = (0.5, 0.7, 0.8, 0.9, 0.98, 0.99)
_BATCH_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class Curve:
    """One class. Shares are of all frames. `recalls` and `shares` go by the recall that is asked for."""

    name: str
    images: int
    top1_recall: float
    top1_share: float
    recalls: dict[float, float]
    shares: dict[float, float]

    @property
    def recall(self) -> float:
        return self.recalls[DEFAULT_RECALL]

    @property
    def share(self) -> float:
        return self.shares[DEFAULT_RECALL]


def forwarding_curves(classifier: Classifier, images: LabelledImages, evaluation: Evaluation) -> list[Curve]:
    """Of the classes that have images, lowest top-1 recall first. Empty for a model without scores."""
    model, top1 = classifier.model, evaluation.accuracy_by(evaluation.labels)
    if model.scores is None:
        return []
    listed = sorted(top1, key=lambda label: top1[label][1])[:CLASSES_LISTED]
    asked = [(label, DEFAULT_RECALL) for label in listed]
    asked += [(label, recall) for label in listed[:CLASSES_DRAWN] for recall in _OTHER_RECALLS]
    rule = RecallRule(model, [pool_for(model.scores, [label], recall) for label, recall in asked])
    forwarded, caught = np.zeros((2, len(asked)))
    each = math.prod(model.preprocessing.shape) + 8 * (len(model.stages) * len(model.classes) + len(asked))
    for batch in images.batches(1 + _BATCH_BYTES // each):
        answers = StageLogits.of(classifier, batch)
        passes = rule.passes(enumerate(answers.logits), classifier.unfamiliar(batch.pixels(slice(None))))
        forwarded += passes.sum(axis=0)
        caught += (passes & (answers.labels[:, None] == [label for label, _ in asked])).sum(axis=0)
    answered = np.bincount(evaluation.answers, minlength=len(model.classes)) / len(images)
    curves = {label: Curve(model.classes[label], *top1[label], answered[label], {}, {}) for label in listed}
    for (label, recall), sent, own in sorted(zip(asked, forwarded.tolist(), caught.tolist(), strict=True)):
        curves[label].recalls[recall], curves[label].shares[recall] = own / top1[label][0], sent / len(images)
    return list(curves.values())
