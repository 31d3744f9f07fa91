"""Unlabelled frames join the training split, and leak nothing that is held out."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import open_data
from edgesift.images.unlabelled import unlabelled_files, with_unlabelled
from edgesift.preprocessing import Preprocessing
from tests.images.camera import shots, write

SETTINGS = Preprocessing(32, 32)


@pytest.mark.parametrize("has_times", [True, False])
def test_a_whole_card_adds_only_new_frames_of_visits_that_are_not_held_out(tmp_path, has_times):
    frames = shots(days=20, visits_a_day=2)
    exif = (lambda shot: shot.time) if has_times else (lambda _: None)
    labelled = write(tmp_path / "sorted", [each for each in frames if each.number % 5 != 1], exif=exif)
    card = write(tmp_path / "card", [replace(each, label="DCIM") for each in frames], exif=exif)
    (tmp_path / "card" / "torn.jpg").write_bytes(b"\xff\xd8\xff")
    data = open_data(tmp_path / "sorted")
    before = data.split(SETTINGS)
    data, after = with_unlabelled(data, before, unlabelled_files(tmp_path / "card"), SETTINGS, None)

    held_out = set()
    for name in ("validation", "calibration", "test"):
        old, new = getattr(before, name), getattr(after, name)
        assert np.array_equal(old.pixels(slice(None)), new.pixels(slice(None)))
        assert (old.labels.tolist(), old.visits.tolist()) == (new.labels.tolist(), new.visits.tolist())
        held_out |= {labelled[old.name(at)].visit for at in range(len(old))}
    added = [card[after.train.name(at)] for at in range(len(before.train), len(after.train))]
    assert after.train.confidence.tolist() == [1] * len(before.train) + [0] * len(added)
    assert len(added) > 10
    assert all(each.number % 5 == 1 and each.visit not in held_out for each in added)
    assert ["torn.jpg" in line for line in after.skipped] == [True]
    assert len(data.decoded_again(after, Preprocessing(8, 8)).train.pixels(slice(None))) == len(after.train)


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(DataError, match="holds no images"):
        unlabelled_files(tmp_path)
    with pytest.raises(DataError, match="is not a folder"):
        unlabelled_files(tmp_path / "none")
