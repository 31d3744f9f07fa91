import numpy as np

from edgesift.runtime.accuracy import Difference


def test_a_gain_within_one_visit_shows_nothing_and_the_same_over_many_does():
    right, wrong = np.ones(40, bool), np.arange(40) >= 10
    one, many = (Difference.of(right, wrong, visits) for visits in (np.arange(40) // 10, np.arange(40)))
    assert one.mean == many.mean == 0.25
    assert one.low < 0 < many.low
    assert Difference.of(wrong, right, np.arange(40)).high < 0


def test_equally_good_models_are_seldom_called_different():
    random, visits = np.random.default_rng(0), np.arange(100) // 5
    found = [Difference.of(*(random.random((2, 20)) < 0.8).repeat(5, 1), visits) for _ in range(400)]
    assert np.mean([each.low > 0 or each.high < 0 for each in found]) <= 0.06
