"""Learn-then-Test (Angelopoulos and others, 2021) for the confidence at which to stop early."""

import math

import numpy as np

from edgesift.model import Array

_CAREFUL_TO_BOLD = (1 - np.geomspace(1e-3, 0.7, 120)).astype(np.float32)


def boldest_safe_threshold(
    confidences: Array, correct: Array, allowed_loss: float = 0.01, doubt: float = 0.05
) -> float | None:
    """The lowest threshold that loses at most `allowed_loss` of all images, but for a chance of `doubt`.

    Both arrays are (stages, images). An image is lost if it stops early with a wrong answer that the last
    stage would have got right. None means that these images can vouch for no threshold.
    """
    images = np.arange(confidences.shape[1])
    chosen = None
    for threshold in _CAREFUL_TO_BOLD:
        lost = int((correct[-1] & ~correct[first_stops(confidences, threshold), images]).sum())
        if binomial_cdf(lost, len(images), allowed_loss) > doubt:
            break
        chosen = float(threshold)
    return chosen


def first_stops(confidences: Array, threshold: float | np.float32) -> Array:
    """For each image, the first row of (stages, images) that reaches the threshold, or else the last."""
    stops = confidences >= threshold
    stops[-1] = True
    rows: Array = stops.argmax(axis=0)
    return rows


def binomial_cdf(successes: int, trials: int, chance: float) -> float:
    return sum(
        math.exp(
            math.lgamma(trials + 1)
            - math.lgamma(count + 1)
            - math.lgamma(trials - count + 1)
            + count * math.log(chance)
            + (trials - count) * math.log1p(-chance)
        )
        for count in range(successes + 1)
    )
