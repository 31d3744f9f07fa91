"""Each stage's logits on a set of labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgesift.images import LabelledImages
from edgesift.model import Array, Model
from edgesift.runtime import Classifier
from edgesift.runtime.evaluation import labels_for


@dataclass(frozen=True, eq=False)
class StageLogits:
    logits: Array
    """float32 (stages, images, classes)."""
    labels: Array

    @classmethod
    def of(cls, classifier: Classifier, images: LabelledImages) -> Self:
        stages = range(len(classifier.model.stages))
        logits = np.empty((len(stages), len(images), len(classifier.classes)), np.float32)
        for image in range(len(images)):
            for stage, values in classifier.stages(images.pixels([image])[0], stages):
                logits[stage, image] = values
        return cls(logits, labels_for(classifier, images))

    def only(self, stages: Sequence[int]) -> Self:
        return replace(self, logits=self.logits[list(stages)])

    @property
    def correct(self) -> Array:
        correct: Array = self.logits.argmax(axis=-1) == self.labels
        return correct

    @property
    def lost(self) -> Array:
        """Where a stage is wrong and the last is right."""
        correct = self.correct
        lost: Array = correct[-1] & ~correct
        return lost

    def final_predictions(self, model: Model) -> tuple[Array, Array]:
        """The last stage's answers, and its confidence in them."""
        return self.logits[-1].argmax(axis=-1), model.stages[-1].confidence(self.logits[-1])

    def confidences(self, model: Model) -> Array:
        return np.stack([stage.confidence(row) for stage, row in zip(model.stages, self.logits, strict=True)])

    def policy_scores(self, model: Model) -> Array:
        """Zero for a stage that has no policy."""
        scores = np.zeros(self.logits.shape[:2], np.float32)
        for index, stage in enumerate(model.stages):
            if stage.policy:
                scores[index] = stage.policy.score(stage.probabilities(self.logits[index]))
        return scores
