"""What the user is told: how good the suggestions are, which classes need more, and when to stop."""

import numpy as np

from edgesift.errors import listed
from edgesift.images.readers.csv import CHOSEN, RANDOM
from edgesift.images.types import Integers
from edgesift.labelling.picking import RANDOM_SHARE
from edgesift.labelling.suggestions import NO_LABEL, SKIPPED, UNCHECKED, Suggestions
from edgesift.runtime.accuracy import Accuracy

_ENOUGH_OF_A_CLASS, _ENOUGH_RANDOM, _LEAST_FOR_A_FIGURE = 5, 30, 10
_RECENT_CHECKS, _SETTLED = 30, 0.02


class Adviser:
    """Checks have stopped helping once the suggestions stay the same (Bloodgood and Vijay-Shanker, 2009)."""

    def __init__(self) -> None:
        self._history: list[tuple[int, Integers]] = []

    def record(self, now: Suggestions) -> None:
        checks = np.count_nonzero(now.checked >= 0)
        history = [each for each in self._history if each[0] < checks]
        while len(history) > 1 and checks - history[1][0] >= _RECENT_CHECKS:
            del history[0]
        self._history = [*history, (int(checks), np.where(now.known.is_known, now.labels, -1))]

    def lines(self, now: Suggestions, classes: list[str]) -> list[str]:
        is_unclear = (now.checked == NO_LABEL) | ((now.checked == UNCHECKED) & (now.picked == SKIPPED))
        labels = np.where(now.known.is_known & ~is_unclear, now.labels, -1)
        return [
            *self._on_checks(now, classes),
            *now.known.origins.recall_lines(classes, labels, now.checked >= 0),
        ]

    def _on_checks(self, now: Suggestions, classes: list[str]) -> list[str]:
        is_checked, is_open = now.checked >= 0, now.known.is_known & (now.checked == UNCHECKED)
        is_random, lines = is_checked & (now.picked == RANDOM) & now.known.is_known, []
        if is_random.sum() >= _LEAST_FOR_A_FIGURE:
            right = now.probabilities[is_random].argmax(axis=1) == now.checked[is_random]
            found = Accuracy.of(right, now.known.visits[is_random])
            lines.append(
                f"The suggestions are right for {found.right} of {found.images} frames picked at random: "
                f"probably {found.low:.0%} to {found.high:.0%}."
            )
        counts = np.bincount(now.checked[is_checked], minlength=len(classes))
        few = np.flatnonzero(counts < _ENOUGH_OF_A_CLASS)
        if len(few):
            lines.append(f"These classes need more checks: {listed([classes[label] for label in few])}.")
        if not is_open.any():
            return lines
        if (short := _ENOUGH_RANDOM - np.count_nonzero(is_checked & (now.picked != CHOSEN))) > 0:
            more = round(min(short / RANDOM_SHARE, is_open.sum()))
            return [*lines, f"Check about {more} more, so that the filter has enough to set thresholds on."]
        (then, earlier), (checks, labels) = self._history[0], self._history[-1]
        if checks - then >= _RECENT_CHECKS and (both := is_open & (earlier >= 0)).any():
            changed = np.mean(earlier[both] != labels[both])
            verdict = "more have stopped helping" if changed <= _SETTLED else "more will still help"
            lines.append(
                f"The last {checks - then} checks changed {changed:.0%} of the suggestions, so {verdict}."
            )
        return lines
