"""Compiling a subscription's rule to exits and conformal thresholds of one model, or refusing it."""

import difflib
import math
import time
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import DEFAULT_MODEL, Rule
from edgesift.model import exit_for
from edgesift.model.conformal.rule import ClassGroup, RecallRule
from edgesift.model.conformal.thresholds import pool_for
from edgesift.model.conformal_scores import images_needed
from edgesift.runtime import Classifier

CLASSES_SHOWN = 20
_CLASSES_NAMED = 5


@dataclass(frozen=True, eq=False)
class CompiledRule:
    classes: list[int]
    exit: int
    """The deepest exit that it reads."""
    pools: list[ClassGroup]
    """A frame is wanted if it passes for one of them. With none, if the top class at `exit` is wanted."""
    held_back: list[ClassGroup]
    """A frame that passes for one of these is never sent."""
    promise: str
    unwanted_forwarded: float | None


class RuleCompiler:
    def __init__(self, classifier: Classifier, name: str = DEFAULT_MODEL) -> None:
        self.classifier, self.name = classifier, name
        self.exit_us = [_time_us(classifier, index) for index in range(len(classifier.model.stages))]
        classes = list(enumerate(classifier.classes))
        # macOS stores the accents in folder names decomposed, and keyboards type them composed.
        self._indices = {_composed(name): k for k, name in classes} | {name: k for k, name in classes}

    def compile(self, rule: Rule) -> CompiledRule:
        named, held = self._indices_of(rule.classes or rule.excepted), self._indices_of(rule.hold_back)
        if rule.classes and named & held:
            raise GatewayError(f"{self._listed(named & held)} cannot be both wanted and held back")
        classes = sorted(named if rule.classes else set(range(len(self.classifier.classes))) - named - held)
        if not classes:
            raise GatewayError("the rule leaves none of the model's classes")
        pools, index = [], len(self.exit_us) - 1
        if rule.recall:
            pools = self._pools([classes] if rule.pooled else [[k] for k in classes], rule.recall)
            promise = [self._promise("forwards", pools, rule.recall)]
        else:
            index = (
                exit_for(rule.speed, len(self.exit_us)) if rule.speed else self._deepest(rule.budget_us or 0)
            )
            promise = ["promises no recall: a wanted frame that the model mislabels is dropped"]
        if rule.state:
            promise = [
                f"sends a source's top class when it has changed and held for {rule.state_frames} frames"
            ]
        held_back = []
        if rule.hold_back_recall:
            held_back = self._pools([[k] for k in sorted(held)], rule.hold_back_recall)
            promise.append(self._promise("holds back", held_back, rule.hold_back_recall))
            promise.append("holding back comes first, so it also costs wanted frames")
        if rule.excepted and named - held and not rule.state:
            promise.append(
                f"frames of {self._listed(named - held)} are not asked for, but still come when they might "
                "be something else: to keep them out, hold them back"
            )
        if rule.crop and not self.classifier.class_maps[index]:
            promise.append("sends whole frames, since this model does not say where it looked")
        unwanted = self._unwanted_forwarded(classes, pools, held_back) if pools else None
        return CompiledRule(classes, index, pools, held_back, "; ".join(promise), unwanted)

    def check_budget(self, rule: Rule) -> None:
        """Only for a new request. An old one falls back to the quickest exit, so that it loses no frames."""
        if rule.budget_us and rule.budget_us < min(self.exit_us):
            raise GatewayError(
                f"no exit fits a budget of {rule.budget_us:g} µs: "
                f"the quickest takes {math.ceil(min(self.exit_us))} µs here"
            )

    def _deepest(self, budget_us: float) -> int:
        return max(index for index, us in enumerate(self.exit_us) if us <= max(budget_us, min(self.exit_us)))

    def _pools(self, pools: list[list[int]], recall: float) -> list[ClassGroup]:
        scores = self.classifier.model.scores
        if scores is None:
            raise GatewayError(
                "this model has no calibration scores, so no recall can be kept: "
                "train or convert it again, or ask for top-1 at a speed"
            )
        return [pool_for(scores, classes, recall) for classes in pools]

    def _promise(self, verb: str, pools: Sequence[ClassGroup], recall: float) -> str:
        rare = [pool for pool in pools if pool.visits < images_needed(recall)]
        shown = {k for pool in pools if pool.visits >= images_needed(recall) for k in pool.classes}
        together = " together" if len(pools[0].classes) > 1 else ""
        parts = []
        if shown:
            parts.append(
                f"{verb} {100 * recall:g}% of {self._listed(shown)}{together}, among frames like those that "
                "the model was made from"
            )
        if rare:
            parts.append(
                f"{verb} all that might be {self._listed(k for pool in rare for k in pool.classes)}, and "
                f"cannot promise a recall of {recall}, which takes calibration photos of "
                f"{images_needed(recall)} separate visits where it has {min(pool.visits for pool in rare)}"
            )
        return "; ".join(parts)

    def _unwanted_forwarded(
        self, classes: list[int], pools: list[ClassGroup], held_back: list[ClassGroup]
    ) -> float | None:
        """The rule itself, run on what the model's file keeps of its calibration images."""
        model = self.classifier.model
        assert model.scores
        labels, tempered = model.scores.sample
        unwanted = ~np.isin(labels, classes)
        logits = (
            (index, (values[unwanted] * model.stages[index].temperature).astype(np.float32))
            for index, values in zip(model.scores.exits.tolist(), tempered, strict=True)
        )
        passes = RecallRule(model, [*pools, *held_back]).passes(logits)
        sent = passes[:, : len(pools)].any(axis=1) & ~passes[:, len(pools) :].any(axis=1)
        return round(float(sent.mean()), 4) if unwanted.any() else None

    def _listed(self, classes: Iterable[int]) -> str:
        names = [repr(self.classifier.classes[k][:80]) for k in sorted(classes)]
        more = len(names) - _CLASSES_NAMED
        return ", ".join(names[:_CLASSES_NAMED]) + (f" and {more} more" if more > 0 else "")

    def _indices_of(self, names: Sequence[str] | None) -> set[int]:
        return {self._index_of(name) for name in names or ()}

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
        model = "the model" if self.name == DEFAULT_MODEL else f"the model {self.name!r}"
        raise GatewayError(f"{model} has no class {name!r}; {choices}")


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
