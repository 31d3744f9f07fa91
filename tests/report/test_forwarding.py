import numpy as np
import pytest

from edgesift.model.scores import log_odds
from edgesift.report.forwarding import Sweep
from edgesift.runtime import Evaluation


def test_log_odds_match_the_softmax_and_outlast_it():
    logits = np.random.default_rng(0).normal(size=(50, 7))
    softmax = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert log_odds(logits) == pytest.approx(np.log(softmax / (1 - softmax)))
    assert log_odds(np.array([[100.0, 0], [200, 0]])) == pytest.approx(np.array([[100, -100], [200, -200]]))
    assert np.isfinite(log_odds(np.array([[1e30, -1e30]]))).all()


@pytest.mark.parametrize("scale", [0.3, 3, 30])
def test_each_point_of_a_sweep_is_a_cut_through_the_sorted_images(scale):
    random = np.random.default_rng(0)
    labels = random.choice(4, 3000, p=[0.8, 0.1, 0.07, 0.03])
    logits = scale * (random.normal(size=(3000, 4)) + 2 * np.eye(4)[labels])
    odds = log_odds(logits)
    sweep = Sweep("0123", Evaluation(labels, logits.argmax(axis=1), np.zeros(3000, int), None, 0))
    for batch in np.array_split(np.arange(3000), 7):
        sweep.add(labels[batch], odds[batch])
    assert len(sweep.curves()) == 4
    for curve in sweep.curves():
        own = labels[np.argsort(-odds[:, int(curve.name)])] == int(curve.name)
        exact = np.append(0, own.cumsum() / own.sum())
        assert curve.recalls == pytest.approx(exact[np.rint(curve.shares * 3000).astype(int)])
        least = np.argmax(exact >= 0.95) / 3000
        assert least <= curve.share_for_wanted_recall <= least + 0.015
