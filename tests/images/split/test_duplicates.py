import numpy as np
import pytest

from edgesift.images.decode.batch import thumbnails
from edgesift.images.split.components import join
from edgesift.images.split.duplicates import near_duplicates
from tests.images.samples import noisy, scene


def groups_of(images):
    return near_duplicates(thumbnails(np.array(images)), np.zeros(len(images), int))


def test_shaken_bursts_are_found_among_thousands():
    random = np.random.default_rng(0)
    frames = []
    for seed in range(800):
        view = scene(seed, 66, 66)
        for top, left in random.integers(0, 3, (3, 2)):
            frames.append(noisy(view[top : top + 64, left : left + 64] * random.uniform(0.9, 1), len(frames)))
    for groups in groups_of(frames):
        assert np.array_equal(groups, np.arange(2400) // 3 * 3)


def test_a_fixed_cameras_bursts_are_found_and_its_background_chains_nothing():
    random, background = np.random.default_rng(0), scene(0, 64, 64)
    frames = []
    for visit in range(100):
        view, (top, left) = background.copy(), random.integers(0, 52, 2)
        view[top : top + 12, left : left + 12] = scene(visit + 1, 12, 12)
        frames += [noisy(view, len(frames) + shot) for shot in range(4)]
    frames += [noisy(background, seed) for seed in range(1000, 1400)]
    _, likely = groups_of(frames)
    assert (likely[:400].reshape(-1, 4) == likely[:400:4, None]).all()
    assert np.bincount(likely).max() <= 20


def test_a_crowd_of_similar_strokes_is_not_chained():
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[-14:14, -14:14]
    slant, shift, width, length = random.uniform([-0.4, -2, 1, 8], [0.4, 2, 3, 12], (3000, 4)).T[
        ..., None, None
    ]
    strokes = 255 * np.exp(-(((columns - slant * rows - shift) / width) ** 2) - (rows / length) ** 8)
    clear, likely = groups_of(strokes.astype(np.uint8)[..., None])
    assert np.bincount(likely).max() <= 20
    assert len(set(clear)) > 2400


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 30, 3), (300, 300, 3)])
def test_thumbnails_of_any_size_keep_the_level(shape):
    assert thumbnails(np.full((2, *shape), 255, np.uint8)).tolist() == [[255] * 64 * shape[2]] * 2


@pytest.mark.parametrize("seed", range(10))
def test_joining_agrees_with_merging_one_pair_at_a_time(seed):
    first, second = np.random.default_rng(seed).integers(0, 200, (2, 150))
    expected = np.arange(200)
    for pair in zip(first, second, strict=True):
        low, high = sorted(expected[list(pair)])
        expected[expected == high] = low
    assert np.array_equal(
        join(join(np.arange(200), first[:70], second[:70]), first[70:], second[70:]), expected
    )
