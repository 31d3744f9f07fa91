"""From a subscription's rule to the exits and thresholds that serve it with one model, or to a refusal."""

import difflib
import math
import time
import unicodedata
from dataclasses import dataclass

import numpy as np

from edgesift.gateway.errors import GatewayError
from edgesift.gateway.messages import Rule
from edgesift.images.holdout import CALIBRATION_FROM, CALIBRATION_IMAGES
from edgesift.model import Array, exit_for
from edgesift.model.scores import images_needed
from edgesift.runtime import Classifier

CLASSES_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Top1Plan:
    classes: list[int]
    exit: int
    promise: str | None = None
    unwanted_forwarded: float | None = None


@dataclass(frozen=True, eq=False)
class RecallPlan:
    """A frame is wanted if, for some pool, its classes together reach the threshold at every exit."""

    pools: list[list[int]]
    thresholds: Array
    """Probabilities, (the scores' exits, pools)."""
    exit: int
    promise: str | None = None
    unwanted_forwarded: float | None = None


Plan = Top1Plan | RecallPlan


class Planner:
    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.exit_us = [_time_us(classifier, index) for index in range(len(classifier.model.stages))]
        classes = list(enumerate(classifier.classes))
        # macOS stores the accents in folder names decomposed, and keyboards type them composed.
        self._indices = {_composed(name): k for k, name in classes} | {name: k for k, name in classes}

    def plan(self, rule: Rule) -> Plan:
        named = {self._index_of(name) for name in rule.classes or rule.excepted or ()}
        classes = sorted(named if rule.classes else set(range(len(self.classifier.classes))) - named)
        if not classes:
            raise GatewayError('"except" leaves none of the model\'s classes')
        if rule.recall:
            return self._keep_recall([classes] if rule.pooled else [[k] for k in classes], rule.recall)
        if rule.speed:
            return Top1Plan(classes, exit_for(rule.speed, len(self.exit_us)))
        budget = max(rule.budget_us or 0, min(self.exit_us))
        return Top1Plan(classes, max(index for index, us in enumerate(self.exit_us) if us <= budget))

    def check_budget(self, rule: Rule) -> None:
        """Only for a new request. An old one falls back to the quickest exit, so that it loses no frames."""
        if rule.budget_us and rule.budget_us < min(self.exit_us):
            raise GatewayError(
                f"no exit fits a budget of {rule.budget_us:g} µs: "
                f"the quickest takes {math.ceil(min(self.exit_us))} µs here"
            )

    def _keep_recall(self, pools: list[list[int]], recall: float) -> RecallPlan:
        scores = self.classifier.model.scores
        if scores is None:
            raise GatewayError(
                "this model has no calibration scores, so no recall can be kept: "
                "train or convert it again, or ask for top-1 at a speed"
            )
        rarest = min(pools, key=scores.images)
        if scores.images(rarest) < images_needed(recall):
            raise GatewayError(self._too_few(rarest, scores.images(rarest), recall))
        thresholds = np.stack([scores.thresholds(pool, recall) for pool in pools], axis=1)
        return RecallPlan(pools, thresholds, int(scores.exits[-1]))

    def _too_few(self, pool: list[int], images: int, recall: float) -> str:
        what = repr(self.classifier.classes[pool[0]]) if len(pool) == 1 else "these classes together"
        places = 1 + len(str(images))
        highest = 10**places * images // (images + 1) / 10**places
        needed = images_needed(recall)
        enough = (
            f" (training sets {CALIBRATION_IMAGES} aside from a class of {CALIBRATION_FROM} photos)"
            if needed <= CALIBRATION_IMAGES
            else ""
        )
        return (
            f"a recall of {recall} cannot be kept for {what}: with {images} calibration photos the highest "
            f"is {highest:g}, and {recall} needs {needed - images} more{enough}. "
            "Ask for less, pool it with other classes, or ask for top-1 at a speed"
        )

    def _index_of(self, name: str) -> int:
        index = self._indices.get(name, self._indices.get(_composed(name)))
        if index is not None:
            return index
        classes, name = self.classifier.classes, name[:80]
        if len(classes) <= CLASSES_SHOWN:
            choices = f"it has {', '.join(map(repr, classes))}"
        else:
            nearest = difflib.get_close_matches(name, classes, cutoff=0)
            choices = f"the nearest of its {len(classes)} are {', '.join(map(repr, nearest))}"
        raise GatewayError(f"the model has no class {name!r}; {choices}")


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _time_us(classifier: Classifier, index: int) -> float:
    """The least CPU time of a few runs to one exit, so that a busy machine changes it little."""
    pixels, times = np.zeros(classifier.model.preprocessing.shape, np.uint8), []
    for _ in range(5):
        started = time.thread_time()
        list(classifier.stages(pixels, [index]))
        times.append(time.thread_time() - started)
    return 1e6 * min(times)
