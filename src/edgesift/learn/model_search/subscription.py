"""A subscription as the goal of a search: what the gateway's rule would drop, and how soon."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.calibrate.stage_logits import StageLogits
from edgesift.errors import EdgesiftError, listed
from edgesift.images import LabelledImages
from edgesift.images.readers.index import class_name
from edgesift.model import Array
from edgesift.model.conformal.rule import RecallRule, Screening
from edgesift.model.conformal.thresholds import DEFAULT_RECALL, pool_for
from edgesift.model.softmax import unnormalised_softmax
from edgesift.runtime import Classifier


@dataclass(frozen=True, eq=False)
class Screened:
    """One entry for each image."""

    is_wanted: Array
    is_dropped: Array
    unwanted_probability: Array
    exits: list[int]
    last_exit: Array
    """The place in `exits` of the last one that was run."""


@dataclass(frozen=True)
class Subscription:
    names: tuple[str, ...]
    is_excepted: bool = False
    """Whether it wants all the other classes, and their recall together."""
    recall: float = DEFAULT_RECALL

    def __post_init__(self) -> None:
        if not 0 < self.recall < 1:
            raise EdgesiftError(f"the recall is a share below 1, such as 0.95, not {self.recall:g}")

    def wanted(self, classes: Sequence[str]) -> list[int]:
        names = set(map(class_name, self.names))
        if odd := sorted(names - set(classes)):
            raise EdgesiftError(f"the data has no class {odd[0]!r}; it has {listed(classes)}")
        if len(names) == len(classes):
            raise EdgesiftError("a subscription must want some of the classes, and not all")
        return [label for label, name in enumerate(classes) if (name in names) != self.is_excepted]

    def check(self, validation: LabelledImages) -> None:
        if np.isin(validation.labels, self.wanted(validation.classes)).all():
            raise EdgesiftError("no validation image is unwanted, so no model can be told from another")

    def screened(self, classifier: Classifier, images: LabelledImages) -> Screened:
        model, answers = classifier.model, StageLogits.of(classifier, images)
        assert model.scores
        wanted = self.wanted(model.classes)
        pools = [wanted] if self.is_excepted else [[label] for label in wanted]
        rule = RecallRule(model, [pool_for(model.scores, pool, self.recall) for pool in pools])
        screening = Screening(rule, classifier.unfamiliar(images.pixels(slice(None))))
        last_exit = np.zeros(len(images), int)
        for place, index in enumerate(rule.exits):
            last_exit = np.where(screening.dropped.all(axis=-1), last_exit, place)
            screening.add(index, answers.logits[index])
        weights = unnormalised_softmax(answers.logits[-1], model.stages[-1].temperature)
        unwanted = 1 - weights[:, wanted].sum(axis=1) / weights.sum(axis=1)
        is_wanted, is_dropped = np.isin(answers.labels, wanted), np.all(screening.dropped, axis=1)
        return Screened(is_wanted, is_dropped, unwanted, rule.exits, last_exit)
