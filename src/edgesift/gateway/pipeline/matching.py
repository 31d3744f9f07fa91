"""Which subscriptions want a frame. Each has its own thresholds, so none changes another's results."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.rules import CompiledRule, RuleCompiler
from edgesift.gateway.pipeline.types import Match, Subscription
from edgesift.images import LabelledImages
from edgesift.model import Array
from edgesift.model.conformal.rule import RecallRule, Screening
from edgesift.runtime import Classifier, Prediction


@dataclass(slots=True)
class Decision:
    deepest: Prediction
    matches: list[Match]
    held_back: list[Subscription] = field(default_factory=list)
    """Those that want it but do not get it, since it might be of a class that they hold back."""


class Matcher:
    """The subscriptions at one moment. It never changes, so worker threads share it freely."""

    def __init__(self, classifier: Classifier, rules: Sequence[tuple[Subscription, CompiledRule]]) -> None:
        self.classifier = classifier
        self._top1: dict[tuple[int, int], list[Subscription]] = defaultdict(list)
        for subscription, rule in rules:
            for label in () if rule.pools else rule.classes:
                self._top1[rule.exit, label].append(subscription)
        self._last_top1_exit = max((index for index, _ in self._top1), default=-1)
        wanted = [(subscription, pool) for subscription, rule in rules for pool in rule.pools]
        held_back = [(subscription, pool) for subscription, rule in rules for pool in rule.held_back]
        self._rule = RecallRule(classifier.model, [pool for _, pool in wanted + held_back])
        self._owners, self._wanted_pools = [owner for owner, _ in wanted + held_back], len(wanted)
        self._exits = sorted({index for index, _ in self._top1} | set(self._rule.exits))
        self._audited = [(subscription, rule) for subscription, rule in rules if subscription.rule.audit]

    def decide(self, pixels: Array) -> Decision:
        """Run the model only as far as some subscription still needs."""
        if not self._exits:
            return Decision(self.classifier.predict(pixels), [])
        unfamiliar = bool(self.classifier.unfamiliar(pixels))
        matches: list[Match] = []
        predictions: dict[int, Prediction] = {}
        dropped_at: dict[int, Array] = {}
        screening, is_open = Screening(self._rule, unfamiliar), bool(self._owners)
        stages = self.classifier.stages(pixels, self._exits)
        for index, logits in stages:
            prediction = predictions[index] = self.classifier.prediction(logits, index, unfamiliar)
            for subscription in self._top1.get((index, int(logits.argmax())), ()):
                matches.append(Match(subscription, prediction, prediction.label))
            if is_open:
                screening.add(index, logits)
                dropped_at[index] = screening.dropped
                is_open = int(np.count_nonzero(screening.dropped)) < len(self._owners)
            if index >= self._last_top1_exit and not is_open:
                break
        stages.close()
        passed = np.flatnonzero(~screening.dropped).tolist() if is_open else []
        matches += self._recall_matches([at for at in passed if at < self._wanted_pools], logits, prediction)
        if self._audited:
            matches += self._draw_audits(matches, predictions, dropped_at)
        holding = {self._owners[at].key for at in passed if at >= self._wanted_pools}
        return Decision(
            prediction,
            [match for match in matches if match.subscription.key not in holding],
            [match.subscription for match in matches if match.subscription.key in holding and match.matched],
        )

    def _recall_matches(self, passed: list[int], logits: Array, prediction: Prediction) -> list[Match]:
        """One for each subscription with a pool left, naming the likeliest class in those pools."""
        left: dict[int, tuple[Subscription, list[int]]] = {}
        for at in passed:
            owner = self._owners[at]
            left.setdefault(owner.key, (owner, []))[1].extend(self._rule.pools[at].classes)
        return [
            Match(subscription, prediction, self.classifier.classes[max(labels, key=logits.item)])
            for subscription, labels in left.values()
        ]

    def _draw_audits(
        self, matches: list[Match], predictions: dict[int, Prediction], dropped_at: dict[int, Array]
    ) -> list[Match]:
        """Each carries the label of the exit that dropped it."""
        served = {match.subscription.key for match in matches}
        drawn = []
        for subscription, rule in self._audited:
            if subscription.key not in served and random.random() < (subscription.rule.audit or 0):
                index = rule.exit
                if rule.pools:
                    mine = [at for at in range(self._wanted_pools) if self._owners[at] is subscription]
                    index = min(index for index, dropped in dropped_at.items() if dropped[mine].all())
                drawn.append(Match(subscription, predictions[index], None))
        return drawn


@dataclass(frozen=True, eq=False)
class DryRun:
    """What a subscription would be sent of some labelled images, with one entry for each."""

    promise: str
    is_wanted: Array
    is_forwarded: Array


def dry_run(classifier: Classifier, rule: Rule, images: LabelledImages) -> DryRun:
    """A class that the model lacks, such as a new animal, is wanted by whoever wants all but some."""
    compiled = RuleCompiler(classifier).compile(rule)
    matcher = Matcher(classifier, [(Subscription(0, "", rule), compiled)])
    wanted, known = {classifier.classes[label] for label in compiled.classes}, set(classifier.classes)
    by_class = [name in wanted if name in known else rule.classes is None for name in images.classes]
    sent = [bool(matcher.decide(images.pixels([at])[0]).matches) for at in range(len(images))]
    return DryRun(compiled.promise, np.array(by_class)[images.labels], np.array(sent))
