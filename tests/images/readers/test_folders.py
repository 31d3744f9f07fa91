import os

import numpy as np
import pytest
from PIL import Image

from edgesift.errors import DataError
from edgesift.images import image_files, open_data
from tests.images.samples import SMALL, encode, fill, save, scene


def test_walking_finds_images_by_name_or_content_and_no_system_files(tmp_path):
    wanted = [save(tmp_path / name, scene(0)) for name in ("a/deep/1.JPG", "a/no_suffix", "b.dat")]
    for name in ("._b.jpg", ".thumbnails/1.png", "__MACOSX/1.png", "@eaDir/1.png", "Thumbs.db"):
        save(tmp_path / name, scene(0))
    save(tmp_path / "raw.nef", scene(0), "TIFF")
    notes = tmp_path / "notes.txt"
    notes.write_text("BMW and other cars, as seen from the gate")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to(tmp_path / "self")
    os.mkfifo(tmp_path / "pipe.jpg")
    missing = tmp_path / "missing.jpg"
    assert list(image_files([notes, tmp_path, missing])) == [notes, *wanted, missing]


def test_class_names_stay_text_and_unicode_forms_agree(tmp_path):
    fill(tmp_path, {"train/007": 1, "train/7": 1, "train/red fox": 1, "train/猫": 1, "train/caf\u00e9": 1})
    fill(tmp_path, {"test/cafe\u0301": 1, "train/[b]": 1})
    (tmp_path / "train" / "unused").mkdir()
    assert open_data(tmp_path).classes == ("007", "7", "[b]", "caf\u00e9", "red fox", "猫")


@pytest.mark.parametrize(
    ("train", "test"), [("train", "test"), ("Training", "TEST"), ("train_set", "test set")]
)
def test_a_class_missing_from_a_split_shifts_no_label(tmp_path, train, test):
    fill(tmp_path, {f"{train}/a": 2, f"{train}/b": 2, f"{train}/c/nested": 2, f"{test}/c": 3})
    images, skipped = open_data(tmp_path).for_evaluation(SMALL)
    assert (images.classes, images.labels.tolist(), skipped) == (("a", "b", "c"), [2, 2, 2], [])


@pytest.mark.parametrize("classes", [("bus", "train"), ("freight train", "steam train")])
def test_trains_can_be_classes(tmp_path, classes):
    assert open_data(fill(tmp_path, dict.fromkeys(classes, 1))).classes == classes


def test_one_class_can_be_evaluated_but_not_trained(tmp_path):
    data = open_data(fill(tmp_path, {"cat": 5}))
    assert len(data.for_evaluation(SMALL)[0]) == 5
    with pytest.raises(DataError, match="at least 2 classes, but the only one is 'cat'"):
        data.split(SMALL)


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ({}, "holds no labelled images"),
        ({".": 3}, "have no labels"),
        ({"train": 2, "test": 2}, "have no labels"),
        ({"cat": 1, "dog": 1, "test/cat": 1}, "'test', which looks like a split, beside 'cat'"),
        ({"train/cat": 1, "test/Cat": 1}, "differ only in letter case"),
    ],
)
def test_unusable_folders(tmp_path, counts, cause):
    with pytest.raises(DataError, match=cause):
        open_data(fill(tmp_path, counts))


def test_a_missing_folder(tmp_path):
    with pytest.raises(DataError, match="nowhere does not exist"):
        open_data(tmp_path / "nowhere")


def test_damaged_and_unlabelled_files_are_named_and_the_rest_keep_their_labels(tmp_path):
    fill(tmp_path, {"a": 2, "b": 2, ".": 1})
    (tmp_path / "a" / "0000.png").write_bytes(encode(scene(0))[:99])
    (tmp_path / "a" / "gone.jpg").symlink_to(tmp_path / "nowhere")
    images, skipped = open_data(tmp_path).for_evaluation(SMALL)
    assert images.labels.tolist() == [0, 1, 1]
    assert np.array_equal(images.pixels(slice(None)), [scene(1), scene(2), scene(3)])
    assert [line.removeprefix(f"{tmp_path}/").split(": ")[:2] for line in skipped] == [
        ["0000.png", "not in a class folder"],
        ["a/0000.png", "damaged image"],
        ["a/gone.jpg", "No such file or directory"],
    ]


def test_nothing_readable(tmp_path):
    for file in image_files([fill(tmp_path, {"a": 2, "b": 2})]):
        file.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(DataError, match=r"0000\.png: not an image"):
        open_data(tmp_path).typical_shape()
    with pytest.raises(DataError, match=r"0000\.png: not an image"):
        open_data(tmp_path).split(SMALL)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG"])
def test_typical_shape_is_upright_and_ignores_the_test_split(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    fill(tmp_path, {"train/a": 1, "test/a": 9})
    (tmp_path / "train/a/0000.png").write_bytes(encode(scene(0, 30, 40)[..., [0, 0, 0]], kind, exif=exif))
    assert open_data(tmp_path).typical_shape() == (40, 30, 1)
    save(tmp_path / "train/b/colour.png", scene(0, 40, 30))
    assert open_data(tmp_path).typical_shape() == (40, 30, 3)
