import io
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image

from edgesift.errors import ImageError
from edgesift.images import preprocess
from edgesift.images.video import video_frames
from edgesift.preprocessing import Preprocessing
from tests.images.videos import number_in, write_video


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.h264", "libx264"), ("a.avi", "mjpeg")]
)
def test_frames_come_at_the_rate_with_their_offsets(tmp_path, name, codec):
    frames = list(video_frames(write_video(tmp_path / name, codec=codec), 2))
    assert [number_in(frame.picture()) for frame in frames] == list(range(0, 40, 5))
    assert [frame.offset for frame in frames] == [turn / 2 for turn in range(8)]
    assert frames[0].captured is None


def test_a_rate_above_the_videos_gives_each_frame_once(tmp_path):
    assert len(list(video_frames(write_video(tmp_path / "a.mkv", 12), 100))) == 12


def test_joined_recordings_are_read_to_the_end(tmp_path):
    path = write_video(tmp_path / "a.ts", mpegts_flags="initial_discontinuity")
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.offset for frame in video_frames(path)] == list(range(8))


def test_the_capture_time_runs_from_the_containers(tmp_path):
    path = write_video(tmp_path / "a.mp4", metadata={"creation_time": "2024-05-17T06:15:00Z"})
    assert list(video_frames(path))[2].captured == datetime(2024, 5, 17, 6, 15, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("rotation", "size", "corner"),
    [(0, (96, 64), (4, 4)), (90, (64, 96), (4, -4)), (180, (96, 64), (-4, -4)), (-90, (64, 96), (-4, 4))],
)
def test_every_form_is_upright_and_the_input_is_that_of_the_jpeg(tmp_path, rotation, size, corner):
    frame = list(video_frames(write_video(tmp_path / "a.mp4", 21, rotation)))[2]
    picture = Image.open(io.BytesIO(frame.jpeg()))
    assert frame.size == picture.size == size
    assert picture.getpixel(corner)[0] > 230
    for settings in Preprocessing(16, 16), Preprocessing(12, 20, 1, "crop", (0, 0, 0.5, 0.75)):
        assert np.abs(frame.pixels(settings).astype(int) - preprocess(frame.jpeg(), settings)).mean() < 3


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"})])
def test_a_file_that_is_cut_short_gives_its_frames_and_then_an_error(tmp_path, name, options):
    path = write_video(tmp_path / name, 60, codec="mjpeg", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    numbers = []
    with pytest.raises(ImageError, match=f"{name}: damaged video"):
        numbers.extend(number_in(frame.picture()) for frame in video_frames(path))
    assert numbers[:3] == [0, 10, 20]


@pytest.mark.parametrize("content", [b"", b"no video" * 99, b"ffconcat version 1.0\nfile other.mp4\n"])
def test_what_is_no_video_is_refused_and_opens_no_other_file(tmp_path, content):
    write_video(tmp_path / "other.mp4", 2)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(ImageError, match=r"a\.mp4: "):
        next(video_frames(tmp_path / "a.mp4"))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 2)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImageError, match=r"a\.mp4: videos need the extra edgesift\[camera\]"):
        next(video_frames(path))
