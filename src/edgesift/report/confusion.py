"""Which classes are taken for which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgesift.runtime import Evaluation

MATRIX_CLASSES = 20


class MixUp(NamedTuple):
    label: str
    answer: str
    images: list[tuple[str, float]]
    """Each one's path and the model's confidence, the most confident first."""


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    left_over: int
    """How many classes share a last row and column, if any."""
    counts: list[list[int]]
    """A row for each label and a column for each answer."""
    mix_ups: list[MixUp]
    """All of them, the commonest first."""


def confusion(classes: Sequence[str], evaluation: Evaluation, path_of: Callable[[int], str]) -> Confusion:
    """The whole matrix, or that of the classes in the commonest mix-ups if there are too many."""
    labels, answers, wrong = evaluation.labels, evaluation.answers, ~evaluation.correct
    codes, counts = np.unique(labels[wrong] * len(classes) + answers[wrong], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    pairs = np.column_stack(np.divmod(codes[order], len(classes)))
    largest_first = np.argsort(-np.bincount(labels, minlength=len(classes)), kind="stable")
    candidates = dict.fromkeys([*pairs[: MATRIX_CLASSES**2].ravel().tolist(), *largest_first.tolist()])
    shown = sorted(list(candidates)[:MATRIX_CLASSES])

    place = np.full(len(classes), len(shown))
    place[shown] = range(len(shown))
    side = int(place.max()) + 1
    matrix = np.bincount(place[labels] * side + place[answers], minlength=side**2).reshape(side, side)
    mistakes: dict[tuple[int, int], list[tuple[str, float]]] = {
        (row, column): [] for row, column in pairs.tolist()
    }
    for index in evaluation.mistakes.tolist():
        mistakes[labels[index], answers[index]].append((path_of(index), float(evaluation.confidences[index])))
    mix_ups = [MixUp(classes[label], classes[answer], each) for (label, answer), each in mistakes.items()]
    return Confusion([classes[index] for index in shown], len(classes) - len(shown), matrix.tolist(), mix_ups)
