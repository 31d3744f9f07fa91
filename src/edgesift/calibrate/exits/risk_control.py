"""Learn-then-Test (Angelopoulos and others, 2021): how boldly to stop, with a bound on what that loses."""

import math

from edgesift.calibrate.goal import Goal
from edgesift.model import Array


def boldest_safe_rung(lost: Array, goal: Goal) -> int | None:
    """The last of an unbroken run of rungs, from the most careful, that each pass the test.

    `lost` is (rungs, images): where stopping early gave a wrong answer and the last stage a right one. None
    means that these images can vouch for no rung.
    """
    failed = lost.sum(axis=1) > losses_allowed(lost.shape[1], goal)
    passed = int(failed.argmax()) if failed.any() else len(failed)
    return passed - 1 if passed else None


def losses_allowed(images: int, goal: Goal) -> int:
    """The most losses among so many images that still prove the promise; −1 if even none would not."""
    losses, chance = -1, _binomial(0, images, goal.max_loss)
    while chance <= 1 - goal.confidence:
        losses += 1
        chance += _binomial(losses + 1, images, goal.max_loss)
    return losses


def images_needed(goal: Goal) -> int:
    return math.ceil(math.log1p(-goal.confidence) / math.log1p(-goal.max_loss))


def loss_bound(losses: int, images: int, confidence: float) -> float:
    """The least `max_loss` that these losses would prove (Clopper and Pearson)."""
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
