"""Which images a model finds easy, and which hard."""

import numpy as np

from edgesift.model import Array
from edgesift.runtime.evaluation import Evaluation


def easiest_and_hardest(evaluation: Evaluation, count: int) -> tuple[Array, Array]:
    """Up to `count` each: the most confident at the first exit, and the least confident at the last.

    They are taken round-robin by class.
    """
    order = np.lexsort((-evaluation.confidences, evaluation.exits))
    easy, hard = np.array_split(order, 2)
    first, last = evaluation.exits.min(), evaluation.exits.max()
    easy, hard = easy[evaluation.exits[easy] == first], hard[evaluation.exits[hard] == last][::-1]
    return _round_robin(easy, evaluation.labels)[:count], _round_robin(hard, evaluation.labels)[:count]


def _round_robin(images: Array, labels: Array) -> Array:
    by_class = np.argsort(labels[images], kind="stable")
    sorted_labels, turns = labels[images][by_class], np.empty(len(images), np.int64)
    turns[by_class] = np.arange(len(images)) - np.searchsorted(sorted_labels, sorted_labels)
    return images[np.argsort(turns, kind="stable")]
