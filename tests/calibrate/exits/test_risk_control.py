import math

import numpy as np
import pytest

from edgesift.calibrate import Goal
from edgesift.calibrate.exits.risk_control import images_needed, last_safe_setting, loss_bound, losses_allowed
from edgesift.calibrate.exits.threshold_grid import first_stops, threshold_grid, where_stopped


def chance_of_at_most(losses, images, rate):
    return sum(math.comb(images, k) * rate**k * (1 - rate) ** (images - k) for k in range(losses + 1))


@pytest.mark.parametrize(("images", "max_loss", "confidence"), [(1500, 0.01, 0.95), (200, 0.1, 0.99)])
def test_the_losses_allowed_are_the_most_that_prove_the_promise(images, max_loss, confidence):
    allowed = losses_allowed(images, Goal(max_loss=max_loss, confidence=confidence))
    assert chance_of_at_most(allowed, images, max_loss) <= 1 - confidence
    assert chance_of_at_most(allowed + 1, images, max_loss) > 1 - confidence
    assert loss_bound(allowed, images, confidence) <= max_loss < loss_bound(allowed + 1, images, confidence)


@pytest.mark.parametrize(("images", "index"), [(0, None), (298, None), (299, 1)])
def test_the_usual_promise_needs_299_images(images, index):
    assert images_needed(Goal()) == 299
    assert last_safe_setting(np.zeros((2, images), bool), Goal()) == index


def test_a_setting_after_one_that_failed_is_not_taken():
    lost = np.arange(1000) < np.array([0, 2, 50, 0])[:, None]
    assert last_safe_setting(lost, Goal()) == 1


@pytest.mark.parametrize(("max_loss", "confidence", "most_broken"), [(0.01, 0.95, 18), (0.05, 0.8, 54)])
def test_the_promise_holds_and_is_not_far_too_strict(max_loss, confidence, most_broken):
    """Confidence c is uniform and right with chance c, so a threshold t loses (1 − t)² / 2 of the images."""
    random, grid, losses = np.random.default_rng(0), threshold_grid(np.ones(1)), []
    for _ in range(200):
        scores = random.random((1, 1500))
        lost = np.vstack([random.random((1, 1500)) > scores, np.zeros((1, 1500), bool)])
        goal = Goal(max_loss=max_loss, confidence=confidence)
        index = last_safe_setting(where_stopped(lost, first_stops(scores, grid)), goal)
        losses.append((1 - grid[index, 0]) ** 2 / 2)
    assert np.sum(np.array(losses) > max_loss) <= most_broken
    assert np.median(losses) > 0.4 * max_loss
