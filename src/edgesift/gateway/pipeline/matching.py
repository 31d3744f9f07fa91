"""Which subscriptions want a frame. Each has its own thresholds, so none changes another's results."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgesift.gateway.api.schemas import OTHER, UNKNOWN, Rule
from edgesift.gateway.pipeline.rules import CompiledRule, RuleCompiler
from edgesift.gateway.pipeline.types import Match, Subscription
from edgesift.images import LabelledImages
from edgesift.model import Array
from edgesift.model.conformal.rule import RecallRule, Screening
from edgesift.runtime import Classifier, Prediction

_AUTO = -1
"""In place of an exit's number: whichever answers at the speed "auto"."""


@dataclass(slots=True)
class Decision:
    deepest: Prediction
    matches: list[Match]
    held_back: list[Subscription] = field(default_factory=list)
    """Those that want it but do not get it, since it might be of a class that they hold back."""
    nearby: list[Match] = field(default_factory=list)
    """What it would be as context, to each subscription that takes such."""
    readings: list[Match] = field(default_factory=list)
    """The state that it shows, to each subscription that asks for one."""
    is_unfamiliar_to_another: bool = False

    def join(self, other: "Decision") -> None:
        """Take in another model's."""
        self.matches += other.matches
        self.held_back += other.held_back
        self.nearby += other.nearby
        self.readings += other.readings
        self.is_unfamiliar_to_another |= other.deepest.unfamiliar


class Matcher:
    """One model's subscriptions at one moment. It never changes, so worker threads share it freely."""

    def __init__(self, classifier: Classifier, rules: Sequence[tuple[Subscription, CompiledRule]]) -> None:
        self.classifier = classifier
        self.context_seconds = max((each.rule.context_seconds or 0 for each, _ in rules), default=0)
        self._top1_exit = {
            each.key: _AUTO if each.rule.speed == "auto" else rule.exit
            for each, rule in rules
            if not rule.pools
        }
        self._top1: dict[tuple[int, int], list[Subscription]] = defaultdict(list)
        for subscription, rule in rules:
            for label in () if rule.pools or subscription.rule.state else rule.classes:
                self._top1[self._top1_exit[subscription.key], label].append(subscription)
        top1_exits = set(self._top1_exit.values())
        self._runs_auto, self._last_top1_exit = _AUTO in top1_exits, max(top1_exits, default=-1)
        wanted = [(subscription, pool) for subscription, rule in rules for pool in rule.pools]
        held_back = [(subscription, pool) for subscription, rule in rules for pool in rule.held_back]
        self._rule = RecallRule(classifier.model, [pool for _, pool in wanted + held_back])
        self._owners, self._wanted_pools = [owner for owner, _ in wanted + held_back], len(wanted)
        self._pools_of: dict[int, list[int]] = defaultdict(list)
        for at, (owner, _) in enumerate(wanted):
            self._pools_of[owner.key].append(at)
        self._exits = sorted((top1_exits | set(self._rule.exits)) - {_AUTO})
        self._audited = [each for each, _ in rules if each.rule.audit]
        self._with_context = [each for each, _ in rules if each.rule.context_seconds]
        self._with_state = [
            (each, {classifier.classes[label] for label in rule.classes})
            for each, rule in rules
            if each.rule.state
        ]

    def decide(self, pixels: Array) -> Decision:
        """Run the model only as far as some subscription still needs."""
        if not (self._exits or self._runs_auto):
            return Decision(self.classifier.predict_pixels(pixels), [])
        unfamiliar = bool(self.classifier.unfamiliar(pixels))
        matches: list[Match] = []
        predictions: dict[int, Prediction] = {}
        dropped_at: dict[int, Array] = {}
        screening, is_open = Screening(self._rule, unfamiliar), bool(self._owners)
        if self._runs_auto:
            result = self.classifier.run(pixels)
            prediction = predictions[_AUTO] = self.classifier.prediction(
                result.logits, int(result.exit), unfamiliar
            )
            matches += self._top1_matches(_AUTO, result.logits, prediction)
        if self._exits:
            stages = self.classifier.stages(pixels, self._exits)
            for index, logits in stages:
                prediction = predictions[index] = self.classifier.prediction(logits, index, unfamiliar)
                if self._top1:
                    matches += self._top1_matches(index, logits, prediction)
                if is_open:
                    screening.add(index, logits)
                    dropped_at[index] = screening.dropped
                    is_open = int(np.count_nonzero(screening.dropped)) < len(self._owners)
                if index >= self._last_top1_exit and not is_open:
                    break
            stages.close()
        holding = set()
        if is_open:
            passed = np.flatnonzero(~screening.dropped).tolist()
            matches += self._recall_matches(
                [at for at in passed if at < self._wanted_pools], logits, prediction
            )
            holding = {self._owners[at].key for at in passed if at >= self._wanted_pools}
        if self._runs_auto and predictions[_AUTO].exit > prediction.exit:
            prediction = predictions[_AUTO]
        decision = Decision(prediction, matches)
        if self._audited or self._with_context or self._with_state:
            self._add_unmatched(decision, predictions, dropped_at)
        if holding:
            decision.held_back = [
                each.subscription for each in matches if each.subscription.key in holding and each.matched
            ]
            decision.matches = [each for each in matches if each.subscription.key not in holding]
            decision.nearby = [each for each in decision.nearby if each.subscription.key not in holding]
        return decision

    def _top1_matches(self, index: int, logits: Array, prediction: Prediction) -> list[Match]:
        takers = self._top1.get((index, int(logits.argmax())), ())
        return [Match(subscription, prediction, prediction.label) for subscription in takers]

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

    def _add_unmatched(
        self, decision: Decision, predictions: dict[int, Prediction], dropped_at: dict[int, Array]
    ) -> None:
        """Audits, context and states. Each carries the label of its subscription's own exit."""
        served = {match.subscription.key: match.prediction for match in decision.matches}

        def own(subscription: Subscription) -> Prediction:
            if (key := subscription.key) in served or key in self._top1_exit:
                return served.get(key) or predictions[self._top1_exit[key]]
            return predictions[
                min(at for at, dropped in dropped_at.items() if dropped[self._pools_of[key]].all())
            ]

        for each in self._audited:
            if each.key not in served and random.random() < (each.rule.audit or 0):
                decision.matches.append(Match(each, own(each), None))
        decision.nearby = [Match(each, own(each), None, is_context=True) for each in self._with_context]
        for each, classes in self._with_state:
            seen = own(each)
            state = UNKNOWN if seen.unfamiliar else seen.label if seen.label in classes else OTHER
            decision.readings.append(Match(each, seen, state, state=state))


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
