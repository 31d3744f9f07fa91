from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import edgesift
from edgesift.calibrate.familiarity import with_familiarity
from edgesift.errors import ModelError
from edgesift.images import LabelledImages, Splits
from edgesift.model import load_model, save_model
from tests.graphs import Graph
from tests.images.camera import shots, view
from tests.images.samples import noisy


def fitted_to(pixels):
    graph, images = Graph(pixels.shape[1:]), LabelledImages.from_arrays(pixels, [0] * len(pixels), "ab")
    graph.dense(graph.global_average(graph.normalised()), 2)
    parts = np.split(np.arange(len(pixels)), np.cumsum([0.7, 0.1, 0.1]).dot(len(pixels)).astype(int))
    return with_familiarity(graph.model(), Splits(*map(images.subset, parts), []))


@cache
def camera():
    return fitted_to(np.array([shot.pixels for shot in shots()]))


LATER = np.array([shot.pixels for shot in shots(days=5, seed=1)])


@pytest.mark.parametrize(
    ("change", "share"),
    [
        (lambda frames: frames, 0),
        (lambda frames: frames.mean(axis=3, keepdims=True).repeat(3, axis=3), 1),
        (lambda frames: frames // 5, 1),
        (lambda frames: noisy(np.full(frames.shape, (130, 90, 70)), 0, 6), 1),
        (lambda frames: np.roll(frames, 8, axis=2), 1),
        (lambda frames: frames * 0 + view(1), 1),
    ],
    ids=["other days", "grey", "dark", "covered", "moved", "another view"],
)
def test_a_fixed_cameras_new_days_are_familiar_and_its_mishaps_are_not(change, share):
    assert edgesift.load(camera()).unfamiliar(change(LATER).astype(np.uint8)).mean() == share


def test_unrelated_photos_keep_no_views_and_seldom_call_a_new_one_unfamiliar():
    photos = np.array([noisy(view(seed), seed) for seed in range(600)])
    model = fitted_to(photos[:100])
    assert model.familiar.hashes is None
    assert edgesift.load(model).unfamiliar(photos[100:]).mean() <= 0.02
    assert edgesift.load(model).predict(np.zeros((480, 640), np.uint8)).unfamiliar


@pytest.mark.parametrize("target", [None, "reference"])
def test_it_is_kept_in_the_file_and_predict_says_so(tmp_path, target):
    save_model(camera(), tmp_path / "m.sift")
    classifier = edgesift.load(tmp_path / "m.sift", target)
    assert [classifier.predict(each).unfamiliar for each in (LATER[0], LATER[0, :, ::-1])] == [False, True]
    assert classifier.predict_at(LATER[0] // 5, [0])[0].unfamiliar
    assert (
        not edgesift.load(replace(load_model(tmp_path / "m.sift"), familiar=None))
        .unfamiliar(LATER // 5)
        .any()
    )


@pytest.mark.parametrize(
    "change",
    [
        {"grid": 33},
        {"grid": 4},
        {"lowest": np.zeros(3, np.int32)},
        {"most_bits": 481},
        {"hashes": np.zeros((0, 30), np.uint16)},
        {"hashes": np.zeros((2, 32), np.uint16)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_broken_description_is_refused(change):
    with pytest.raises(ModelError):
        replace(camera(), familiar=replace(camera().familiar, **change))
