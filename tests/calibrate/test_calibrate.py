import math

import numpy as np
import pytest

import edgesift
from edgesift.calibrate import calibrate
from edgesift.calibrate.temperature import fit_temperature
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
