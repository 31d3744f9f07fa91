import asyncio
from datetime import datetime, timedelta

import numpy as np
import pytest

from edgesift.cli import run
from edgesift.gateway.sources.camera.source import CameraSource
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.images import preprocess
from edgesift.images.capture import time_in_name
from edgesift.labelling.collect import Collection, collect_camera
from edgesift.labelling.novelty import THUMBNAIL, KeptFrames
from tests.gateway.cameras import Camera, jpeg
from tests.gateway.support import soon
from tests.images.camera import view
from tests.images.samples import encode, noisy, scene
from tests.images.videos import write_video

START = datetime(2025, 5, 1)


@pytest.mark.parametrize(("light", "noise"), [(1, 2), (0.15, 6)], ids=["day", "night"])
def test_a_small_visitor_is_new_but_noise_and_exposure_are_not(light, noise):
    def frame(seed, exposure=1, has_visitor=False):
        pixels = view(side=192) * float(exposure)
        pixels[90:102, 60:72] *= 0.4 if has_visitor else 1
        return preprocess(noisy(pixels * light, seed, noise), THUMBNAIL)

    kept = KeptFrames()
    kept.add(frame(0))
    assert max(kept.novelty(frame(seed, 1 + seed / 50)) for seed in range(1, 8)) < 1
    assert kept.novelty(frame(9, has_visitor=True)) > 1 < kept.novelty(frame(9, 0.1 if light == 1 else 6))
    kept.add(frame(9, has_visitor=True))
    assert max(kept.novelty(frame(10)), kept.novelty(frame(11, has_visitor=True))) < 1


def test_the_size_holds_and_is_spread_over_the_whole_day(tmp_path):
    (tmp_path / "older.png").write_bytes(bytes(10_000))
    into = Collection(tmp_path, 30_000, lambda path: None)
    for step in range(144):
        taken, data = START + timedelta(minutes=10 * step), encode(scene(step))
        into.offer(preprocess(data, THUMBNAIL), lambda data=data: data, taken, step / 144)
    assert 27_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 30_000
    assert np.bincount([time_in_name(path.name).hour // 6 for path in tmp_path.glob("2025*")]).min() >= 5


def test_a_still_scene_is_kept_now_and_then(tmp_path):
    into, data = Collection(tmp_path, 1e6, lambda path: None), encode(scene(0))
    for minute in range(25):
        into.offer(preprocess(data, THUMBNAIL), lambda: data, START + timedelta(minutes=minute), 1)
    assert [time_in_name(path.name).minute for path in sorted(tmp_path.iterdir())] == [0, 10, 20]


def test_the_command_takes_a_video_and_adds_nothing_the_second_time(tmp_path, capsys):
    command = ["collect", str(write_video(tmp_path / "clip.mp4")), "--into", str(tmp_path / "frames")]
    assert run(command) == run(command) == 0
    assert capsys.readouterr().out.split() == sorted(map(str, (tmp_path / "frames").glob("*.jpg"))) != []
    assert run([*command, "--megabytes", "0.001"]) == run(["collect", "gone.mp4", *command[2:]]) == 2


def test_a_camera_needs_its_login_and_is_tried_again(tmp_path, capsys):
    async def watch():
        source = CameraSource(
            CameraSettings(name="gate", url=camera.url("http", "me:hush@"), fps=50, timeout=20)
        )
        task = asyncio.create_task(collect_camera(source, into, 30, told.append))
        for camera.mode, happened in ("live", lambda: into.saved), ("gone", lambda: told):
            await soon(lambda happened=happened: asyncio.sleep(0, happened() or task.done()))
        camera.mode, seen = "live", into.seen
        await soon(lambda: asyncio.sleep(0, into.seen > seen or task.done()))
        assert task.cancel()

    with Camera(login=("me", "hush")) as camera:
        assert run(["collect", camera.url("http"), "--into", str(tmp_path)]) == 2
        assert "401" in (printed := capsys.readouterr().err) and "hush" not in printed
        into, told = Collection(tmp_path, 1e6, lambda path: None), []
        asyncio.run(watch())
    assert told[0].endswith("trying again")
    assert {path.read_bytes() for path in tmp_path.iterdir()} <= set(map(jpeg, range(240)))
