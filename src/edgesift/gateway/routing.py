"""Which subscriptions want a frame. Each has its own exit, so none changes another's results."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edgesift.gateway.decoding import decode
from edgesift.gateway.errors import GatewayError
from edgesift.gateway.messages import Rule
from edgesift.model import exit_for
from edgesift.runtime import Classifier, Prediction

CLASSES_SHOWN = 20


@dataclass(frozen=True)
class Subscription:
    key: int
    """Never used again, so a frame in flight cannot reach a later subscription of the same name."""
    name: str
    rule: Rule


@dataclass(frozen=True)
class Decision:
    deepest: Prediction
    wanted_by: list[tuple[Subscription, Prediction]]


class Router:
    """The subscriptions at one moment. It never changes, so worker threads share it freely."""

    def __init__(self, classifier: Classifier, subscriptions: Iterable[Subscription]) -> None:
        self.classifier = classifier
        self.subscriptions = {subscription.name: subscription for subscription in subscriptions}
        self._wanting: dict[tuple[int, str], list[Subscription]] = defaultdict(list)
        for subscription in self.subscriptions.values():
            stage = self.exit_of(subscription.rule)
            for label in subscription.rule.classes:
                self._wanting[stage, label].append(subscription)
        self._exits = tuple(sorted({stage for stage, _ in self._wanting}))

    def exit_of(self, rule: Rule) -> int:
        return exit_for(rule.speed, len(self.classifier.model.stages))

    def decide(self, image: bytes) -> Decision:
        pixels = decode(self.classifier, image)
        if not self._exits:
            return Decision(self.classifier.predict(pixels), [])
        predictions = self.classifier.predict_at(pixels, self._exits)
        wanted_by = [
            (subscription, prediction)
            for stage, prediction in predictions.items()
            for subscription in self._wanting.get((stage, prediction.label), ())
        ]
        return Decision(predictions[self._exits[-1]], wanted_by)


def fit_to_classes(rule: Rule, classes: Sequence[str]) -> Rule:
    """The rule with its classes sorted and spelt as the model spells them."""
    # macOS stores the accents in folder names decomposed, and keyboards type them composed.
    spellings = {unicodedata.normalize("NFC", name): name for name in classes} | {
        name: name for name in classes
    }
    wanted = set()
    for name in rule.classes:
        spelling = spellings.get(name, spellings.get(unicodedata.normalize("NFC", name)))
        if spelling is None:
            raise GatewayError(f"the model has no class {name[:80]!r}; {_choices(name[:80], classes)}")
        wanted.add(spelling)
    return rule.model_copy(update={"classes": tuple(sorted(wanted))})


def _choices(name: str, classes: Sequence[str]) -> str:
    if len(classes) <= CLASSES_SHOWN:
        return f"it has {', '.join(map(repr, classes))}"
    nearest = difflib.get_close_matches(name, classes, cutoff=0)
    return f"the nearest of its {len(classes)} are {', '.join(map(repr, nearest))}"
