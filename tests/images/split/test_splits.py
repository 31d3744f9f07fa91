import shutil

import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import image_files, open_data
from edgesift.preprocessing import Preprocessing
from tests.images.samples import SMALL, content, fill, noisy, parts, save, scene


def contents(root, seed=0, settings=SMALL):
    return [content(part) for part in parts(open_data(root).split(settings, seed))]


def test_uneven_classes_are_each_spread_over_four_disjoint_splits(tmp_path):
    splits = open_data(fill(tmp_path, {"a": 20, "b": 80, "c": 300})).split(SMALL)
    counts = [np.bincount(part.labels).tolist() for part in parts(splits)]
    assert counts == [[14, 45, 210], [2, 8, 30], [2, 19, 30], [2, 8, 30]]
    assert len(set().union(*map(content, parts(splits)))) == 400


def test_only_the_seed_and_the_images_decide(tmp_path):
    root = fill(tmp_path / "before", {"a": 30, "b": 30})
    before = contents(root)
    for number, file in enumerate(list(image_files([root]))):
        moved = tmp_path / "after" / file.parent.name / "nested" / f"{99 - number}.jpg"
        moved.parent.mkdir(parents=True, exist_ok=True)
        file.rename(moved)
    assert contents(tmp_path / "after", settings=Preprocessing(24, 24)) == before
    assert contents(tmp_path / "after", seed=1) != before


@pytest.mark.parametrize("prefixes", [[""], ["train/", "val/"]])
def test_evaluating_the_unseen_images_of_the_same_folder_gives_the_held_out_ones(tmp_path, prefixes):
    fill(tmp_path, {f"{prefix}{name}": 30 for prefix in prefixes for name in "ab"})
    folder = tmp_path / prefixes[0]
    for number in range(10):
        shutil.copy(folder / f"a/{number:04}.png", folder / f"a/copy {number}.png")
    shutil.copy(folder / "a/0020.png", folder / "b/both.png")
    splits = open_data(tmp_path).split(SMALL)
    images, _ = open_data(tmp_path).for_evaluation(Preprocessing(8, 8, 1))
    unseen = images.subset(~images.seen_in(splits.fingerprints))
    assert (len(unseen), content(unseen)) == (len(splits.test), content(splits.test))


def test_given_splits_are_respected(tmp_path):
    fill(tmp_path, {"train/a": 70, "train/b": 40, "validation/a": 7, "test/a": 5, "test/b": 4})
    splits = open_data(tmp_path).split(SMALL)
    for part, folder in ((splits.validation, "validation"), (splits.test, "test")):
        assert content(part) == content(open_data(tmp_path / folder).for_evaluation(SMALL)[0])
    assert np.bincount(splits.calibration.labels).tolist() == [19, 4]


def test_copies_of_test_images_are_left_out_and_those_of_validation_images_join_them(tmp_path):
    fill(tmp_path, {"test/a": 3, "test/b": 3, "val/a": 3, "train/a": 20, "train/b": 20})
    shutil.copy(tmp_path / "test/a/0000.png", tmp_path / "train/b/copy.png")
    save(tmp_path / "train/a/larger.jpg", scene(1, 64, 64), "JPEG")
    save(tmp_path / "val/a/burst.png", noisy(scene(2), 0))
    save(tmp_path / "train/a/like_val.png", noisy(scene(6), 0))
    splits = open_data(tmp_path).split(SMALL)
    assert [len(part) for part in parts(splits)] == [36, 4, 4, 6]
    names = [line.split(": ")[0].rpartition("/")[2] for line in splits.skipped]
    assert names == ["larger.jpg", "copy.png", "burst.png"]


def test_a_photo_under_two_labels_is_left_out_and_named(tmp_path):
    fill(tmp_path, {"a": 10, "b": 10})
    shutil.copy(tmp_path / "a/0003.png", tmp_path / "b/again.png")
    splits = open_data(tmp_path).split(SMALL)
    assert sum(map(len, parts(splits))) == 19
    assert splits.skipped == [
        f"{tmp_path / name}: the same image also has another label" for name in ("a/0003.png", "b/again.png")
    ]


def test_bursts_share_a_split(tmp_path):
    scenes = np.array([scene(seed) for seed in range(40)])
    for frame in range(200):
        save(tmp_path / "ab"[frame // 100] / f"{frame}.png", noisy(scenes[frame // 5], frame))
    splits = open_data(tmp_path).split(SMALL)
    bursts = [
        {np.abs(scenes - image.astype(int)).sum((1, 2, 3)).argmin() for image in part.pixels(slice(None))}
        for part in parts(splits)
    ]
    assert sum(map(len, bursts)) == 40
    assert np.bincount(splits.calibration.labels).min() >= 19


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ({"a": 2, "b": 1}, "too few different images"),
        ({"train/a": 9, "test/b": 9}, "only 'a' has usable training images"),
        ({"test/a": 9, "test/b": 9}, "no class has usable training images"),
    ],
)
def test_too_little_to_train_on(tmp_path, counts, cause):
    with pytest.raises(DataError, match=cause):
        open_data(fill(tmp_path, counts)).split(SMALL)
