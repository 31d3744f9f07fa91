from dataclasses import replace

import numpy as np
import pytest

from edgesift.errors import ModelError
from edgesift.model.conformal_scores import Scores, conformal_rank, images_needed, log_odds

# Two exits and three classes, with images of the first class only.
SCORES = Scores(
    exits=np.int32([0, 2]),
    leeways=np.float32([2, 0]),
    counts=np.int32([3, 0, 0]),
    odds=np.float32([[-5, 0, 9], [1, -1, 4]]),
    rivals=np.uint8([[[1, 2]] * 3] * 2),
    steps=np.uint8([[[5, 23]] * 3] * 2),
)


@pytest.mark.parametrize(("recall", "images"), [(0.5, 1), (0.9, 9), (0.93, 14), (0.95, 19), (0.99, 99)])
def test_the_fewest_images_for_a_recall(recall, images):
    assert images_needed(recall) == images
    assert (conformal_rank(images - 1, recall), conformal_rank(images, recall)) == (0, 1)


@pytest.mark.parametrize(("recall", "lowest"), [(0.75, -3), (0.5, -1), (0.25, 4)])
def test_a_threshold_lies_just_below_an_image_less_each_exits_leeway(recall, lowest):
    thresholds = SCORES.thresholds([0], recall)
    below = np.array([lowest - 2, lowest]) - np.log(thresholds / (1 - thresholds))
    assert ((below > 0) & (below < 0.002)).all()


def test_too_few_images_give_no_threshold():
    with pytest.raises(ModelError, match="needs 4 calibration images"):
        SCORES.thresholds([0], 0.8)


def test_log_odds_rank_images_whose_probabilities_round_to_one():
    assert log_odds(np.array([[0, 0.0], [100, 0], [0, 200]])) == pytest.approx(
        np.array([[0, 0], [100, -100], [-200, 200]])
    )


@pytest.mark.parametrize(
    "change",
    [
        {"exits": np.int32([0, 1])},
        {"exits": np.int32([2, 2])},
        {"exits": np.int32([-1, 2])},
        {"exits": np.int32([])},
        {"leeways": np.float32([np.inf, 0])},
        {"counts": np.int32([4, -1, 0])},
        {"counts": np.int32([3, 0])},
        {"counts": np.int32([2**31 - 1, 2**31 - 1, 5])},
        {"odds": SCORES.odds * np.nan},
        {"rivals": SCORES.rivals + 1},
        {"rivals": SCORES.rivals[..., 0]},
        {"rivals": SCORES.rivals[..., :0], "steps": SCORES.steps[..., :0]},
        {"steps": SCORES.steps.view(np.int8)},
        {"visits": np.int32([0, 1])},
    ],
    ids=str,
)
def test_broken_scores_are_refused(change):
    SCORES.check(3, 3)
    with pytest.raises(ModelError, match="the scores"):
        replace(SCORES, **change).check(3, 3)


def test_log_odds_match_the_softmax_and_stay_finite_where_it_saturates():
    logits = np.random.default_rng(0).normal(size=(50, 7))
    softmax = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert log_odds(logits) == pytest.approx(np.log(softmax / (1 - softmax)))
    assert log_odds(np.array([[100.0, 0], [200, 0]])) == pytest.approx(np.array([[100, -100], [200, -200]]))
    assert np.isfinite(log_odds(np.array([[1e30, -1e30]]))).all()
