import math

import numpy as np
import pytest

import edgesift
from edgesift.calibrate import calibrate
from edgesift.calibrate.stopping import Outcomes, with_stop_rules
from edgesift.calibrate.temperature import fit_temperature
from edgesift.calibrate.thresholds import binomial_cdf, boldest_safe_threshold
from edgesift.images import LabelledImages
from tests.graphs import random_pixels, with_exits


@pytest.mark.parametrize("truth", [0.5, 3.0])
def test_the_temperature_that_made_the_labels_is_found(truth):
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(5000, 6))
    labels = (logits / truth + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits, labels) == pytest.approx(truth, rel=0.06)


def test_a_few_right_answers_buy_no_certainty():
    temperature = fit_temperature(np.array([[2.0, 0.0]] * 8), np.zeros(8, int))
    assert 1 / (1 + math.exp(-2 / temperature)) == pytest.approx(0.9, abs=0.005)


def test_binomial_cdf():
    expected = sum(math.comb(20, count) * 0.3**count * 0.7 ** (20 - count) for count in range(5))
    assert binomial_cdf(4, 20, 0.3) == pytest.approx(expected)


@pytest.mark.parametrize(("images", "stops"), [(0, False), (298, False), (299, True)])
def test_the_promise_needs_299_images(images, stops):
    threshold = boldest_safe_threshold(np.ones((2, images), np.float32), np.ones((2, images), bool))
    assert (threshold is not None) == stops


def test_the_promise_holds_without_being_timid():
    """Confidence c is uniform and right with chance c, so a threshold t loses (1 − t)² / 2 of the images."""
    random, losses = np.random.default_rng(0), []
    for _ in range(200):
        confidence = random.random(1500)
        correct = np.stack([random.random(1500) < confidence, np.ones(1500, bool)])
        losses.append((1 - boldest_safe_threshold(np.stack([confidence] * 2), correct)) ** 2 / 2)
    assert np.sum(np.array(losses) > 0.01) <= 18
    assert np.median(losses) > 0.004


def test_exits_that_disagree_with_a_right_last_stage_rarely_answer():
    model = with_exits((0.0, 0.0))
    pixels = random_pixels(model, 1200)
    labels = edgesift.load(model).run(pixels, "slow").logits.argmax(axis=1)
    validation, calibration, fresh = (
        LabelledImages.from_arrays(pixels[k::3], labels[k::3], model.classes) for k in range(3)
    )
    before, after = (
        np.mean(edgesift.load(each).run(fresh.pixels(slice(None))).logits.argmax(axis=1) == fresh.labels)
        for each in (model, calibrate(model, validation, calibration))
    )
    assert before < 0.8
    assert after >= 0.98


@pytest.mark.parametrize(
    ("sure_shares", "asked"),
    [
        ((0.5, 0.9), [True, True]),
        ((0.001, 0.9), [False, True]),
        ((0.5, 0.5), [True, False]),
        ((0.001, 0.001), [False, False]),
    ],
)
def test_only_exits_that_save_work_are_asked(sure_shares, asked):
    sure = np.arange(1000) < 1000 * np.array([*sure_shares, 1])[:, None]
    outcomes = Outcomes(np.where(sure, 1, 0.25).astype(np.float32), sure)
    model = with_stop_rules(with_exits((None, None)), outcomes, outcomes)
    assert [stage.stop is not None for stage in model.stages[:-1]] == asked
