"""Risk control by Learn-then-Test (Angelopoulos and others, 2021), with exact binomial tests."""

import math
from itertools import accumulate

from edgesift.calibrate.goal import Goal
from edgesift.model import Array


def last_safe_setting(lost: Array, goal: Goal) -> int | None:
    """Fixed-sequence testing: the index of the last setting, from the strictest, before the first failure.

    `lost` is (settings, images): where stopping early gave a wrong answer and the last stage a right one.
    None means that even the first fails.
    """
    failed = lost.sum(axis=1) > losses_allowed(lost.shape[1], goal)
    passed = int(failed.argmax()) if failed.any() else len(failed)
    return passed - 1 if passed else None


def losses_allowed(images: int, goal: Goal) -> int:
    """The most losses among so many images that still pass the test; −1 if even none would not."""
    cdf = accumulate(_binomial(losses, images, goal.max_loss) for losses in range(images + 1))
    return next(losses for losses, chance in enumerate(cdf) if chance > 1 - goal.confidence) - 1


def images_needed(goal: Goal) -> int:
    return math.ceil(math.log1p(-goal.confidence) / math.log1p(-goal.max_loss))


def loss_bound(losses: int, images: int, confidence: float) -> float:
    """The Clopper-Pearson upper bound: the least `max_loss` at which these losses pass the test."""
    low, high = losses / max(1, images), 1.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        chance = sum(_binomial(count, images, middle) for count in range(losses + 1))
        low, high = (low, middle) if chance <= 1 - confidence else (middle, high)
    return high


def _binomial(successes: int, trials: int, chance: float) -> float:
    return math.exp(
        math.lgamma(trials + 1)
        - math.lgamma(successes + 1)
        - math.lgamma(trials - successes + 1)
        + successes * math.log(chance)
        + (trials - successes) * math.log1p(-chance)
    )
