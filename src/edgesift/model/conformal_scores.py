"""Split conformal prediction: a model's scores on calibration images, and thresholds that keep a recall.

An image's score for some classes is the least, over the exits asked, of their log-odds plus that exit's
leeway. A frame is dropped if its score is below the k-th lowest of n calibration images of those classes,
which an exit can see as soon as its own term is. A new image ranks among the n at random, so it is dropped
with a chance of at most k / (n + 1), however many exits there are. All that is stored or rounded here errs
low, and ties are forwarded, so the chance can only be smaller. `pool_for`'s thresholds are never above these.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from edgesift.model.tensor import Array, StoredArray, check_array, require

RIVAL_STEPS_PER_NAT = 16
LAST_STEP = 255
_SAMPLE_VALUES = 2**20
# A float64 probability tells log-odds apart within this range, to far better than the slack.
_LOWEST, _HIGHEST, _SLACK = -700.0, 20.0, 1e-3


@dataclass(frozen=True, eq=False)
class Scores:
    """The images are in order of class, and all odds are those of the stages' temperatures."""

    exits: StoredArray
    """int32 (exits,): the stages to ask, in order. The last is the model's last."""
    leeways: StoredArray
    """float32 (exits,): how far, in nats, an exit's log-odds may fall short before it drops a frame."""
    counts: StoredArray
    """int32 (classes,): the images of each class."""
    odds: StoredArray
    """float32 (exits, images): the log-odds of each image's own class."""
    rivals: StoredArray
    """uint8 or int32 (exits, images, a few): the likeliest other classes, likeliest first."""
    steps: StoredArray
    """uint8, like `rivals`: −log of each one's share of the other classes' probability, rounded up."""
    visits: StoredArray | None = None
    """int32 (images,): a number that the images of one visit share. Without it, each stands alone."""

    def check(self, stages: int, classes: int) -> None:
        exits, (rivals,) = self.exits.size, self.rivals.shape[2:3] or (0,)
        check_array("the scores' exits", self.exits, "int32", (exits,))
        require(
            exits and self.exits[-1] == stages - 1 and (np.diff([-1, *self.exits.tolist()]) > 0).all(),
            "the scores' exits must be stages, in order, up to the last",
        )
        check_array("the scores' leeways", self.leeways, "float32", (exits,))
        check_array("the scores' counts", self.counts, "int32", (classes,))
        require(self.counts.min() >= 0, "the scores' counts must not be negative")
        shape = exits, int(self.counts.sum(dtype=np.int64)), rivals
        check_array("the scores' odds", self.odds, "float32", shape[:2])
        require(1 <= rivals < classes, f"the scores need 1 to {classes - 1} rivals an image, not {rivals}")
        check_array("the scores' rivals", self.rivals, rival_type(classes), shape)
        require(((self.rivals >= 0) & (self.rivals < classes)).all(), "the scores' rivals must be classes")
        check_array("the scores' steps", self.steps, "uint8", shape)
        if self.visits is not None:
            check_array("the scores' visits", self.visits, "int32", shape[1:2])

    def images(self, classes: Sequence[int]) -> int:
        return int(self.counts[list(classes)].sum())

    def thresholds(self, classes: Sequence[int], recall: float) -> Array:
        """Those of plain split conformal prediction, which takes the images to be independent."""
        rank = conformal_rank(self.images(classes), recall)
        require(rank, f"a recall of {recall} needs {images_needed(recall)} calibration images")
        return self.thresholds_below(np.partition(self._own_scores(classes), rank - 1)[rank - 1])

    def thresholds_below(self, score: float) -> Array:
        """For each exit, the probability below which it drops a frame, so that this score passes. float64."""
        odds = np.minimum(score - self.leeways.astype(np.float64), _HIGHEST) - _SLACK
        return np.where(odds > _LOWEST, 1 / (1 + np.exp(-np.maximum(odds, _LOWEST))), 0)

    def lowest_by_visit(self, classes: Sequence[int]) -> Array:
        """In order, the lowest score for these classes in each visit of theirs."""
        return _lowest_of_each(self._own_scores(classes), self._visits[np.isin(self.labels, classes)])

    @cached_property
    def lowest_of_all(self) -> Array:
        """`lowest_by_visit` of every class by itself, all in one order."""
        scores = (self.odds + self.leeways.astype(np.float64)[:, None]).min(axis=0)
        return _lowest_of_each(scores, self._visits * len(self.counts) + self.labels)

    @property
    def _visits(self) -> Array:
        return np.arange(len(self.labels)) if self.visits is None else self.visits.astype(np.int64)

    @cached_property
    def labels(self) -> Array:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def sample(self) -> tuple[Array, Array]:
        """Some images' labels, and their tempered logits (exits, images, classes) as nearly as is known."""
        classes, listed = len(self.counts), self.rivals.shape[2]
        some = slice(None, None, 1 + len(self.labels) * classes // _SAMPLE_VALUES)
        labels, shares = self.labels[some], -(self.steps[:, some] - 0.5) / RIVAL_STEPS_PER_NAT
        # The classes that are not among the rivals share what those leave.
        left = (1 - np.exp(shares).sum(axis=-1, keepdims=True)) / max(1, classes - 1 - listed)
        logits = np.repeat(np.minimum(np.log(left.clip(1e-30)), shares[..., -1:]), classes, axis=-1)
        np.put_along_axis(logits, self.rivals[:, some].astype(np.intp), shares, axis=-1)
        logits[:, np.arange(len(labels)), labels] = self.odds[:, some]
        return labels, logits

    def _own_scores(self, classes: Sequence[int]) -> Array:
        scores: Array = (self._pooled_odds(classes) + self.leeways.astype(np.float64)[:, None]).min(axis=0)
        return scores

    def _pooled_odds(self, classes: Sequence[int]) -> Array:
        """At most the log-odds of these classes together, for each exit and each of their images."""
        is_wanted = np.zeros(len(self.counts), bool)
        is_wanted[list(classes)] = True
        images = np.repeat(is_wanted, self.counts)
        inside, steps = is_wanted[self.rivals[:, images]], self.steps[:, images].astype(np.float64)
        least = np.where(steps < LAST_STEP, np.exp(-steps / RIVAL_STEPS_PER_NAT), 0)
        most = np.exp((1 - steps) / RIVAL_STEPS_PER_NAT)
        # An unwanted class that is not among the rivals is no likelier than the last of them.
        unlisted = (~is_wanted).sum() - (~inside).sum(axis=-1)
        unwanted = np.minimum(
            (most * ~inside).sum(axis=-1) + unlisted * most[..., -1], 1 - (least * inside).sum(axis=-1)
        ).clip(0, 1)
        with np.errstate(divide="ignore"):
            odds: Array = np.logaddexp(self.odds[:, images], np.log1p(-unwanted)) - np.log(unwanted)
        return odds


def _lowest_of_each(scores: Array, groups: Array) -> Array:
    order = np.argsort(scores)
    lowest: Array = scores[order][np.sort(np.unique(groups[order], return_index=True)[1])]
    return lowest


def conformal_rank(images: int, recall: float) -> int:
    return math.floor((images + 1) * _miss(recall))


def images_needed(recall: float) -> int:
    return math.ceil(1 / _miss(recall)) - 1


def effective_count(visits: Array) -> float:
    """Kish's effective sample size, if the images of a visit are perfectly correlated."""
    sizes = np.unique(visits, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def rival_type(classes: int) -> str:
    return "uint8" if classes <= 256 else "int32"


def log_odds(logits: Array) -> Array:
    """log(p / (1 − p)) for the softmax p of float64 logits (n, classes), even where p has rounded to 1."""
    top = np.arange(len(logits)), logits.argmax(axis=1)
    shifted = logits - logits[top][:, None]
    # The top class's weight of 1 stays out of the sum, where it would swamp the others.
    weights = np.exp(shifted)
    weights[top] = 0
    below_top = weights.sum(axis=1)
    others = 1 + below_top[:, None] - weights
    others[top] = np.maximum(below_top, np.finfo(np.float64).tiny)
    odds: Array = shifted - np.log(others)
    return odds


def _miss(recall: float) -> Fraction:
    """As the decimal that was typed: in floats, 10 × (1 − 0.9) is below 1."""
    return 1 - Fraction(str(recall))
