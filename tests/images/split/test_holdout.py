import numpy as np
import pytest

from edgesift.images.readers.index import Part
from edgesift.images.split.holdout import hold_out


def counts(labels, groups=None, given=None):
    """The images of each class (columns) in each part (rows)."""
    groups = np.arange(len(labels)) if groups is None else groups
    given = np.zeros(len(labels), int) if given is None else given
    parts = hold_out(given, labels, groups, np.arange(len(labels)), seed=0)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    return np.array([np.bincount(labels[parts == part], minlength=labels.max() + 1) for part in Part])


def test_a_big_set_gives_little_away():
    found = counts(np.arange(60_000) % 10, given=np.repeat([Part.TRAIN, Part.TEST], [50_000, 10_000]))
    assert found.sum(1).tolist() == [47_000, 1500, 1500, 10_000]


def test_rare_classes_of_a_big_set_still_reach_every_split():
    found = counts(np.repeat([0, 1, 2, 3], [40_000, 80, 20, 1]))
    assert found[:, 1:].T.tolist() == [[51, 5, 19, 5], [14, 2, 2, 2], [1, 0, 0, 0]]


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_classes_and_bursts(seed):
    random = np.random.default_rng(seed)
    totals = random.integers(20, 200, random.integers(2, 8))
    labels = np.repeat(np.arange(len(totals)), totals)
    groups = np.repeat(np.arange(len(labels)), random.integers(1, 5, len(labels)))[: len(labels)]
    found = counts(labels, groups)
    assert found.min() > 0
    assert (found[Part.CALIBRATION, totals >= 80] >= 19).all()
    assert (found[Part.TRAIN] >= totals / 2).all()
