"""Training-conditional thresholds: they keep a recall for this model, not only over many calibration sets.

A threshold is the lower of two scores. One is a tolerance bound on the wanted classes' calibration visits,
carried further down where they are too few. The other leaves a margin, just above the other classes' scores.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from edgesift.model.conformal.rule import ClassGroup
from edgesift.model.conformal_scores import Scores, conformal_rank
from edgesift.model.softmax import unnormalised_softmax
from edgesift.model.tensor import Array

DEFAULT_RECALL = 0.95
_RISK, _TOLERATED = 0.05, 2
"""One model in twenty may miss over twice the share that was allowed."""
_TAIL, _LEAST_SPREAD = 0.75, 0.5
"""The scale of the scores' lower tail, in deviations of all classes' scores, which count as at least this."""
_MARGIN_SHARE = 0.005
"""Of the other classes' frames, at the default recall and with enough visits."""
_CLEARANCE = 0.1
"""Of the gap between the classes. A still scene's scores are all but equal, and must not all pass."""


def pool_for(scores: Scores, classes: Sequence[int], recall: float) -> ClassGroup:
    lowest = scores.lowest_by_visit(classes)
    if not len(scores.labels):
        return ClassGroup(classes, scores.thresholds_below(-math.inf), 0)
    rank = _rank(len(lowest), recall)
    shortfall = 1 if rank else max(1, _visits_needed(recall) / max(len(lowest), 0.5))
    # Below the lowest of n scores lies 1/n of an exponential tail, and each scale further down 1/e of that.
    start = lowest[max(rank, 1) - 1] if len(lowest) else scores.lowest_of_all[0]
    level = start - _TAIL * max(scores.lowest_of_all.std(), _LEAST_SPREAD) * math.log(shortfall)
    if len(others := _scores_of_others(scores, classes)):
        share = _MARGIN_SHARE * shortfall * min(1, (1 - DEFAULT_RECALL) / (1 - recall))
        edge = np.quantile(others, max(0, 1 - share))
        level = min(level, edge + _CLEARANCE * (level - edge))
    thresholds = scores.thresholds_below(level)
    # Visits count alike above, but the recall is one of frames, and a long visit may hold all the low ones.
    if conformal_rank(scores.images(classes), recall):
        thresholds = np.minimum(thresholds, scores.thresholds(classes, recall))
    return ClassGroup(classes, thresholds, len(lowest))


@cache
def _rank(visits: int, recall: float) -> int:
    """The split conformal rank, or a lower one whose Beta-distributed miss rate is within the tolerance."""
    rank, tolerated = conformal_rank(visits, recall), _TOLERATED * (1 - recall)
    if tolerated >= 1:
        return rank
    below = np.arange(rank)
    choices = np.append(0, np.cumsum(np.log((visits - below) / (below + 1))))[:rank]
    chances = np.exp(choices + below * math.log(tolerated) + (visits - below) * math.log1p(-tolerated))
    return int(np.count_nonzero(np.cumsum(chances) <= _RISK))


def _visits_needed(recall: float) -> float:
    """For the lowest of them to be such a bound."""
    return math.log(_RISK) / math.log1p(-min(_TOLERATED * (1 - recall), 0.99))


def _scores_of_others(scores: Scores, classes: Sequence[int]) -> Array:
    """The log-odds of these classes together at the last exit, for images of the other classes."""
    labels, logits = scores.sample
    last, is_wanted = logits[-1][~np.isin(labels, classes)], np.isin(np.arange(logits.shape[2]), classes)
    weights = unnormalised_softmax(last).clip(1e-300)
    odds: Array = np.log(weights @ is_wanted) - np.log(weights @ ~is_wanted)
    return odds
