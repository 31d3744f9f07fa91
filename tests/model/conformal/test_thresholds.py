"""The recall of single models, over many calibration draws from a made-up world."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.calibrate.conformal import scores_for
from edgesift.model.conformal.rule import RecallRule
from edgesift.model.conformal.thresholds import pool_for
from tests.calibrate.test_conformal import cascade

CLASSES = 4
MODEL = cascade(CLASSES, (1,))


def visits(chance, counts, frames=1, skill=2.0):
    """Logits, labels and visits. A visit's frames differ only a little."""
    labels = np.repeat(np.arange(CLASSES), counts)
    values = np.repeat(
        chance.normal(size=(len(labels), CLASSES)) + skill * np.eye(CLASSES)[labels], frames, 0
    )
    logits = 2 * (values + 0.05 * chance.normal(size=values.shape))
    return (
        logits[None].astype(np.float32),
        np.repeat(labels, frames),
        np.repeat(np.arange(len(labels)), frames),
    )


def outcomes(counts, frames=1, skill=2.0, drift=0.0, draws=100):
    """For each draw, the recall of class 0 and the share of the others that is forwarded."""
    chance, found = np.random.default_rng(0), []
    later, labels, _ = visits(chance, 1000, skill=skill - drift)
    for _ in range(draws):
        calibration = visits(chance, counts, frames, skill)
        scores = scores_for(MODEL, *calibration[:2], *calibration)
        rule = RecallRule(replace(MODEL, scores=scores), [pool_for(scores, [0], 0.95)])
        passes = rule.passes(enumerate(later))[:, 0]
        found.append((passes[labels == 0].mean(), passes[labels != 0].mean()))
    return np.array(found).T


@pytest.mark.parametrize(("count", "frames", "most"), [(19, 1, 0.6), (150, 1, 0.3), (6, 20, 0.85)])
def test_at_most_one_model_in_twenty_keeps_under_nine_tenths(count, frames, most):
    recalls, forwarded = outcomes(count, frames)
    assert recalls.mean() >= 0.95
    assert np.mean(recalls < 0.9) <= 0.05
    assert forwarded.mean() < most


def test_well_separated_classes_get_a_margin_that_absorbs_a_drift():
    assert outcomes(150, skill=8, draws=10)[1].max() < 0.01
    assert outcomes(150, skill=8, drift=7, draws=10)[0].min() > 0.95


@pytest.mark.parametrize("count", [0, 1])
def test_a_rare_class_passes_however_unlikely_and_what_is_surely_another_does_not(count):
    assert outcomes([count, 40, 40, 40], skill=8, draws=20)[1].max() < 0.3
    assert outcomes([count, 40, 40, 40], skill=8, drift=7.9, draws=20)[0].min() > 0.95


def test_a_still_scenes_equal_scores_do_not_all_pass():
    labels = np.repeat(np.arange(CLASSES), 40)
    logits = 6 * np.eye(CLASSES, dtype=np.float32)[None, labels]
    scores = scores_for(MODEL, logits, labels, logits, labels)
    rule = RecallRule(replace(MODEL, scores=scores), [pool_for(scores, [0], 0.95)])
    assert (rule.passes(enumerate(logits))[:, 0] == (labels == 0)).all()


def test_no_calibration_images_drop_nothing():
    nothing = np.zeros((1, 0, CLASSES), np.float32), np.zeros(0, np.int64)
    assert pool_for(scores_for(MODEL, *nothing, *nothing), [0], 0.95).thresholds.tolist() == [0]
