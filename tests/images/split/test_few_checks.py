import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import open_data
from edgesift.images.readers.table import write_table
from tests.images import camera
from tests.images.samples import SMALL, parts

GUESS, FAIR, HARD = {"confidence": "0.7"}, {"checked": "yes"}, {"checked": "yes", "picked": "chosen"}


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    shots = camera.shots(side=16)
    return camera.write(
        tmp_path_factory.mktemp("camera"), shots, lambda shot: f"{shot.time:%Y%m%d_%H%M%S}.jpg"
    )


@pytest.fixture
def data(frames, tmp_path):
    def made(cells_of, *more):
        rows = [{"path": path, "label": shot.label, **cells_of(shot)} for path, shot in frames.items()]
        columns = ["path", "label", "confidence", "checked", "picked", "split"]
        write_table(tmp_path / "labels.csv", columns, [*rows, *more])
        return open_data(tmp_path / "labels.csv")

    return made


def shots_in(images, frames):
    return [frames[images.name(at)] for at in range(len(images))]


def few(shot, every=16):
    return FAIR if shot.number % every == 0 else HARD if shot.number % 7 == 0 else GUESS


@pytest.mark.parametrize("cells_of", [few, lambda shot: FAIR if shot.number % 3 else GUESS])
def test_only_fair_labels_are_held_out_and_their_visits_leave_training(data, frames, cells_of):
    splits = data(cells_of).split(SMALL)
    train, *held = (shots_in(part, frames) for part in parts(splits))
    assert all(cells_of(shot) is FAIR for part in held for shot in part)
    visits = [{shot.visit for shot in part} for part in (train, *held)]
    assert sum(map(len, visits)) == len(set().union(*visits)) == 60
    assert len(train) == 5 * len(visits[0])
    expected = [0.7 if cells_of(shot) is GUESS else 1 for shot in train]
    assert np.allclose(splits.train.confidence, expected)


def test_a_few_fair_labels_are_all_held_out_and_most_of_them_calibrate(data):
    splits = data(few).split(SMALL)
    assert len(splits.calibration) + len(splits.test) == 19
    assert len(splits.calibration) > len(splits.test) > len(splits.validation) == 0
    shared = splits.with_validation()
    assert len(shared.validation) == len(splits.calibration) // 2
    assert not set(shared.validation.visits) & set(shared.calibration.visits)


def test_training_keeps_most_frames_however_many_visits_are_checked(data):
    assert len(data(lambda shot: few(shot, 5)).split(SMALL).train) == 180


def test_test_images_stay_so_as_checks_grow(data, frames):
    before, after = (data(lambda shot, every=every: few(shot, every)).split(SMALL) for every in (32, 16))
    assert len(before.test)
    assert before.test.seen_in(after.test.fingerprints).all()


def test_guesses_alone_train_but_measure_nothing(data):
    guesses = data(lambda shot: GUESS)
    splits = guesses.split(SMALL)
    assert [len(part) for part in parts(splits)] == [300, 0, 0, 0]
    assert "forwards every frame" in splits.method
    with pytest.raises(DataError, match="too few labels are checked"):
        splits.with_validation()
    with pytest.raises(DataError, match="no label is checked"):
        guesses.for_evaluation(SMALL)


def test_evaluation_counts_checked_rows_only(data, frames):
    images, skipped = data(few).for_evaluation(SMALL)
    assert shots_in(images, frames) == [shot for shot in frames.values() if few(shot) is not GUESS]
    assert skipped[0].startswith(f"{300 - len(images)} rows that nobody has checked; some of the others")


def test_a_guess_neither_joins_a_given_test_split_nor_contradicts_a_check(data, frames):
    path = next(path for path, shot in frames.items() if shot.number == 7)
    given = data(
        lambda shot: {**few(shot), "split": "test" * (shot.visit >= 50)},
        {"path": path, "label": "owl", **GUESS},
    )
    splits = given.split(SMALL)
    assert (splits.test.confidence == 1).all()
    assert [
        splits.train.confidence[at] for at in range(len(splits.train)) if splits.train.name(at) == path
    ] == [1]
