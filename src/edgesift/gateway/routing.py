"""Which subscriptions want a frame. Each has its own thresholds, so none changes another's results."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesift.gateway.frames import Match, Subscription
from edgesift.gateway.planning import Plan, RecallPlan, Top1Plan
from edgesift.model import Array
from edgesift.runtime import Classifier, Prediction


@dataclass(slots=True)
class Decision:
    deepest: Prediction
    matches: list[Match]


class Router:
    """The subscriptions at one moment. It never changes, so worker threads share it freely."""

    def __init__(self, classifier: Classifier, plans: Sequence[tuple[Subscription, Plan]]) -> None:
        self.classifier = classifier
        self._top1: dict[tuple[int, int], list[Subscription]] = defaultdict(list)
        for subscription, plan in plans:
            if isinstance(plan, Top1Plan):
                for label in plan.classes:
                    self._top1[plan.exit, label].append(subscription)
        self._last_top1_exit = max((index for index, _ in self._top1), default=-1)
        self._pools = _Pools(classifier, [(s, plan) for s, plan in plans if isinstance(plan, RecallPlan)])
        self._exits = sorted({index for index, _ in self._top1} | self._pools.thresholds.keys())
        self._audited = [(subscription, plan) for subscription, plan in plans if subscription.rule.audit]
        self._coldness = [np.float64(1 / stage.temperature) for stage in classifier.model.stages]

    def decide(self, pixels: Array) -> Decision:
        """Run the model only as far as some subscription still needs."""
        if not self._exits:
            return Decision(self.classifier.predict(pixels), [])
        matches: list[Match] = []
        predictions: dict[int, Prediction] = {}
        dropped_at: dict[int, Array] = {}
        dropped, is_open = self._pools.none_dropped, bool(self._pools.owners)
        stages = self.classifier.stages(pixels, self._exits)
        for index, logits in stages:
            best = int(logits.argmax())
            tempered = logits * self._coldness[index]
            weights = np.exp(tempered - tempered[best])
            total = float(np.add.reduce(weights))
            prediction = predictions[index] = Prediction(self.classifier.classes[best], 1 / total, index)
            for subscription in self._top1.get((index, best), ()):
                matches.append(Match(subscription, prediction, prediction.label))
            if is_open and index in self._pools.thresholds:
                dropped = dropped_at[index] = dropped | self._pools.fall_short(index, weights, total)
                is_open = int(np.count_nonzero(dropped)) < len(dropped)
            if index >= self._last_top1_exit and not is_open:
                break
        stages.close()
        if is_open:
            matches += self._pools.matches(dropped, weights, prediction)
        if self._audited:
            matches += self._draw_audits(matches, predictions, dropped_at)
        return Decision(prediction, matches)

    def _draw_audits(
        self, matches: list[Match], predictions: dict[int, Prediction], dropped_at: dict[int, Array]
    ) -> list[Match]:
        """Each carries the label of the exit that dropped it."""
        served = {match.subscription.key for match in matches}
        drawn = []
        for subscription, plan in self._audited:
            if subscription.key not in served and random.random() < (subscription.rule.audit or 0):
                index = plan.exit
                if isinstance(plan, RecallPlan):
                    mine = [owner is subscription for owner in self._pools.owners]
                    index = min(index for index, dropped in dropped_at.items() if dropped[mine].all())
                drawn.append(Match(subscription, predictions[index], None))
        return drawn


class _Pools:
    """The pools of all subscriptions that keep a recall, side by side, so that one step tests them all."""

    def __init__(self, classifier: Classifier, plans: Sequence[tuple[Subscription, RecallPlan]]) -> None:
        self._classes = classifier.classes
        self._pools = [pool for _, plan in plans for pool in plan.pools]
        self.owners = [subscription for subscription, plan in plans for _ in plan.pools]
        self.none_dropped = np.zeros(len(self._pools), bool)
        self.thresholds: dict[int, Array] = {}
        if plans and (scores := classifier.model.scores):
            rows = np.concatenate([plan.thresholds for _, plan in plans], axis=1)
            self.thresholds = dict(zip(scores.exits.tolist(), rows, strict=True))
        self._members = np.array([label for pool in self._pools for label in pool], np.intp)
        self._starts = np.cumsum([0, *map(len, self._pools)])[:-1]

    def fall_short(self, index: int, weights: Array, total: float) -> Array:
        return np.less(np.add.reduceat(weights[self._members], self._starts), self.thresholds[index] * total)

    def matches(self, dropped: Array, weights: Array, prediction: Prediction) -> list[Match]:
        """One for each subscription with a pool left, naming the likeliest class in those pools."""
        left: dict[int, tuple[Subscription, list[int]]] = {}
        for at in np.flatnonzero(~dropped).tolist():
            left.setdefault(self.owners[at].key, (self.owners[at], []))[1].extend(self._pools[at])
        return [
            Match(subscription, prediction, self._classes[max(labels, key=weights.item)])
            for subscription, labels in left.values()
        ]
