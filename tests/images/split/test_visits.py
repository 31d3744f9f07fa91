import hashlib
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import ExifTags, Image

from edgesift.images import open_data
from edgesift.images.capture import capture_time, time_in_name
from tests.images.camera import shots, write
from tests.images.samples import SMALL, fill, parts, save, scene

SHOTS = shots(side=32)
STUCK = datetime(2000, 1, 1, 0, 0, 1)


def anonymous(shot):
    return hashlib.md5(b"%d" % shot.number).hexdigest() + ".jpg"


def divided(splits, written, key):
    """The share of the groups whose frames lie in more than one split."""
    found = Counter(
        group for part in parts(splits) for group in {key(written[part.name(at)]) for at in range(len(part))}
    )
    return np.mean([count > 1 for count in found.values()])


@pytest.mark.parametrize(
    ("evidence", "layout"),
    [
        ("capture times", {"name": anonymous, "exif": lambda shot: shot.time}),
        ("capture times", {"name": lambda shot: f"gate_{shot.time:%Y%m%d-%H%M%S}.jpg"}),
        ("capture times", {"name": lambda shot: f"{shot.time.replace(tzinfo=UTC).timestamp():.0f}.5-ab.jpg"}),
        ("capture times", {"name": lambda shot: f"{shot.time:%Y/%m/%d}/{anonymous(shot)}"}),
        ("subfolders", {"name": lambda shot: f"card {shot.time.day}/{anonymous(shot)}"}),
    ],
    ids=["EXIF", "time in the name", "Unix time", "date in the folders", "a folder a day"],
)
def test_whole_days_are_held_out(tmp_path, evidence, layout):
    written = write(tmp_path, SHOTS, **layout)
    splits = open_data(tmp_path).split(SMALL)
    assert splits.method.startswith(f"split by visit and day, from {evidence}")
    assert divided(splits, written, lambda shot: shot.visit) == 0
    assert divided(splits, written, lambda shot: shot.time.day) <= 0.1
    assert len(splits.train) >= 0.55 * len(SHOTS)
    assert all(len(set(part.labels)) == 3 for part in parts(splits))


@pytest.mark.parametrize("exif", [None, STUCK], ids=["no clock", "a stuck clock"])
@pytest.mark.parametrize("seed", range(2))
def test_running_numbers_tie_a_visit_across_class_folders(tmp_path, exif, seed):
    written = write(tmp_path, SHOTS, exif=lambda shot: exif)
    splits = open_data(tmp_path).split(SMALL, seed)
    assert "running numbers" in splits.method
    assert divided(splits, written, lambda shot: shot.visit) == 0
    assert 3 <= len(set(splits.test.visits)) <= len(splits.test) / 5
    everything, _ = open_data(tmp_path).for_evaluation(SMALL)
    assert 35 <= len(set(everything.visits)) <= 60


def test_numbers_that_start_again_in_each_class_tie_that_class(tmp_path):
    counts = Counter()
    written = write(tmp_path, SHOTS, lambda shot: counts.update([shot.label]) or f"{counts[shot.label]}.jpg")
    splits = open_data(tmp_path).split(SMALL)
    assert divided(splits, written, lambda shot: (shot.visit, shot.label)) == 0


def test_a_camera_that_never_pauses_is_split_in_stretches_of_time(tmp_path):
    def every_ten_minutes(shot):
        return datetime(2025, 5, 1, 0, 0, 5) + timedelta(minutes=10 * shot.number)

    written = write(tmp_path, SHOTS, anonymous, every_ten_minutes)
    splits = open_data(tmp_path).split(SMALL)
    assert divided(splits, written, lambda shot: shot.number // 12) == 0


def test_one_sitting_is_split_inside_and_says_so(tmp_path):
    write(tmp_path, SHOTS, anonymous, lambda shot: SHOTS[0].time + timedelta(seconds=shot.number))
    splits = open_data(tmp_path).split(SMALL)
    assert splits.method.startswith("split inside visits, since capture times show too few")
    assert all(len(set(part.labels)) == 3 for part in parts(splits))


def test_a_group_for_every_image_overrides_the_capture_times(tmp_path):
    written = write(tmp_path, SHOTS, exif=lambda shot: shot.time)
    rows = (f"{path},{shot.label},{shot.visit % 15}\n" for path, shot in written.items())
    (tmp_path / "labels.csv").write_text("path,label,group\n" + "".join(rows))
    splits = open_data(tmp_path / "labels.csv").split(SMALL)
    assert splits.method.startswith("split at random, since the data names its groups")
    assert divided(splits, written, lambda shot: shot.visit % 15) == 0


def test_numbers_on_unrelated_photos_are_no_order(tmp_path):
    fill(tmp_path / "by class", {"train/a": 60, "train/b": 60, "test/a": 9, "test/b": 9})
    for number, label in enumerate(np.random.default_rng(0).choice(["a", "b", "c"], 200)):
        save(tmp_path / "mixed" / label / "images" / f"photo_{number}.png", scene(number))
    for root in tmp_path.iterdir():
        assert open_data(root).split(SMALL).method.startswith("split at random")


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("IMG_20240517_061502.jpg", "2024-05-17 06:15:02"),
        ("PXL_20240517_061502123.jpg", "2024-05-17 06:15:02"),
        ("3.1_dig7_20240517-061502.jpg", "2024-05-17 06:15:02"),
        ("01_20240517061502.jpg", "2024-05-17 06:15:02"),
        ("2023-01-01/Photo 2024-05-17 at 06.15.02.png", "2024-05-17 06:15:02"),
        ("2024-05-17/06-15-02.jpg", "2024-05-17 06:15:02"),
        ("2024-05-17T06:15.jpg", "2024-05-17 06:15:00"),
        ("20240517_9999.jpg", "2024-05-17 00:00:00"),
        ("gate-1715926502.123456-x9.jpg", "2024-05-17 06:15:02"),
        ("CA-01_0006501.jpg", "None"),
        ("20241399.jpg", "None"),
        ("3_ab20240517cd45847c862f585083877a.jpg", "None"),
    ],
)
def test_times_in_names(name, time):
    assert str(time_in_name(name)) == time


@pytest.mark.parametrize(
    ("stamp", "offset", "time"),
    [
        ("2024:05:17 06:15:02", "+02:00", "2024-05-17 06:15:02+02:00"),
        ("2024:05:17 06:15:02\0", "   :  ", "2024-05-17 06:15:02"),
        ("0000:00:00 00:00:00", "", "None"),
    ],
)
def test_exif_times_have_a_zone_only_if_the_camera_wrote_one(tmp_path, stamp, offset, time):
    tags = Image.Exif()
    details = {ExifTags.Base.DateTimeOriginal: stamp, ExifTags.Base.OffsetTimeOriginal: offset}
    tags.get_ifd(ExifTags.IFD.Exif).update(details)
    Image.new("L", (8, 8)).save(tmp_path / "photo.jpg", exif=tags)
    with Image.open(tmp_path / "photo.jpg") as photo:
        assert str(capture_time(photo)) == time
