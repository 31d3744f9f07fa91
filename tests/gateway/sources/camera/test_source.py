"""The camera source, against real streams."""

import asyncio
import importlib.util
import io
import statistics
import time
from contextlib import AsyncExitStack, aclosing
from itertools import pairwise
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from edgesift.errors import EdgesiftError
from edgesift.gateway.sources import make_source
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.images import preprocess
from edgesift.preprocessing import Preprocessing
from tests.gateway.cameras import FRAMES, Camera, jpeg, number_of
from tests.gateway.peers import PASSWORD, Recorder, certificate, free_port, running, source_of, until
from tests.gateway.support import in_loop

both = pytest.mark.parametrize("scheme", ["rtsp", "http"])


def ages(camera, frames):
    """How long before its arrival each frame left the camera, whose film repeats."""
    return [frame.at - camera.sent[number_of(frame.image)] for frame in frames]


@both
@in_loop
async def test_frames_come_at_the_chosen_rate_with_their_time(scheme, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://[::1]:{free_port()}")
    with Camera(login=("admin", PASSWORD)) as camera:
        async with running(
            kind="camera", url=camera.url(scheme), username="admin", password=PASSWORD, fps=10
        ) as ingest:
            await until(lambda: len(ingest.frames) >= 8)
    numbers = [number_of(image) for image in ingest.images]
    assert 4 <= statistics.median((b - a) % FRAMES for a, b in pairwise(numbers)) <= 6
    errors = [
        frame.captured - camera.sent[number] for frame, number in zip(ingest.frames, numbers, strict=True)
    ]
    assert 0 <= statistics.median(errors) < 0.1
    assert (ingest.statuses, camera.paths) == ([(True, "")], {"/live?key=hush"})
    if scheme == "http":
        assert ingest.images == [jpeg(number) for number in numbers]


@pytest.mark.parametrize(("scheme", "b_frames"), [("rtsp", 0), ("rtsp", 2), ("http", 0)])
@in_loop
async def test_a_slow_gateway_gets_fresh_frames_and_counts_the_rest(scheme, b_frames):
    with Camera(b_frames=b_frames) as camera:
        async with running(Recorder(delay=0.45), kind="camera", url=camera.url(scheme), fps=20) as ingest:
            await until(lambda: len(ingest.frames) >= 4)
    assert max(ages(camera, ingest.frames[1:])) < 0.35
    turns = 20 * (ingest.frames[-1].captured - ingest.frames[0].captured)
    assert ingest.skips + len(ingest.frames) == pytest.approx(turns, abs=4)


@in_loop
async def test_frames_are_skipped_by_a_full_gateway_but_not_by_a_slow_camera():
    with Camera() as camera:
        async with running(kind="camera", url=camera.url("http"), fps=120) as ingest:
            await until(lambda: len(ingest.frames) >= 20)
            numbers = [number_of(image) for image in ingest.images]
            assert numbers == sorted(set(numbers))
            assert ingest.skips <= numbers[-1] - numbers[0] + 1 - len(numbers)
            ingest.is_full = True
            await until(lambda: ingest.refusals >= 10)
            assert ingest.skips >= ingest.refusals


@both
@in_loop
async def test_a_silent_or_lost_camera_is_noticed_and_taken_up_again(scheme):
    with Camera() as camera:
        async with running(kind="camera", url=camera.url(scheme), fps=20, timeout=1.5) as ingest:
            for mode, problem in ("silent", "sent no picture for 1.5 s"), ("gone", "failed"):
                await until(lambda: ingest.connected)
                camera.mode = mode
                await until(lambda: not ingest.connected)
                assert problem in ingest.statuses[-1][1]
                camera.mode = "live"
            count = len(ingest.frames)
            await until(lambda: len(ingest.frames) > count)


@in_loop
async def test_a_stop_is_prompt_and_hangs_up_while_the_camera_blocks():
    with Camera() as camera:
        camera.mode = "silent"
        async with running(kind="camera", url=camera.url("rtsp")):
            await until(lambda: camera.viewers)
            stopped = time.monotonic()
        await until(lambda: not camera.viewers)
        assert time.monotonic() - stopped < 2


@both
@in_loop
async def test_a_wrong_password_is_named_but_never_shown(scheme, capfd, caplog):
    with Camera(login=("admin", "other")) as camera:
        async with running(
            kind="camera", url=camera.url(scheme, f"admin:{quote(PASSWORD, safe='')}@")
        ) as ingest:
            await until(lambda: ingest.problems)
    assert "401 Unauthorized" in ingest.problems
    said = ingest.problems + caplog.text + "".join(capfd.readouterr())
    assert "s3cret" not in said and "hush" not in said


@pytest.mark.parametrize("scheme", ["rtsps", "https"])
@in_loop
async def test_a_certificate_is_checked_unless_that_is_turned_off(scheme):
    ours, other = certificate(), certificate("::2")
    with Camera(certificate=ours) as camera, Camera(certificate=other) as impostor:
        async with AsyncExitStack() as stack:
            intakes = [
                await stack.enter_async_context(running(kind="camera", url=server.url(scheme), **settings))
                for server, settings in [
                    (camera, {"ca_file": ours.path}),
                    (camera, {"verify_tls": False}),
                    (camera, {}),
                    (impostor, {"ca_file": other.path}),
                ]
            ]
            await until(lambda: all(ingest.statuses for ingest in intakes))
    assert [ingest.connected for ingest in intakes] == [True, True, False, False]
    assert "certificate" in intakes[2].problems


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (b"200 OK\r\nContent-Type: text/html\r\n\r\n<html>", "no picture and no MJPEG stream"),
        (b"404 Not Found\r\n\r\n", "answered 404"),
        (b"200 OK\r\n\r\n\xff\xd8\xff", "bad picture"),
    ],
)
@in_loop
async def test_an_address_that_is_no_camera_is_named(reply, problem):
    async def page(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 " + reply)
        writer.close()

    async with await asyncio.start_server(page, "::1", 0) as server:
        with pytest.raises(EdgesiftError, match=problem):
            await source_of(kind="camera", url=f"http://[::1]:{server.sockets[0].getsockname()[1]}/").check()


@pytest.mark.parametrize("schemes", [("Basic",), ("SHA-256",), ("SHA-256", "MD5"), ("Basic", "MD5")])
@pytest.mark.parametrize(
    ("scheme", "path", "found"),
    [
        ("rtsp", "live", "H.264 video"),
        ("http", "live", "an MJPEG stream"),
        ("http", "still", "a still picture"),
    ],
)
@in_loop
async def test_a_check_logs_in_and_says_what_it_found(schemes, scheme, path, found):
    with Camera(login=("admin", PASSWORD), schemes=schemes) as camera:
        source = source_of(
            kind="camera", url=camera.url(scheme, path=path), username="admin", password=PASSWORD
        )
        assert await source.check() == f"{found} of 136×64"
    assert schemes == ("Basic",) or "Basic" not in "".join(camera.authorizations)


@in_loop
async def test_a_still_picture_is_fetched_once_in_each_turn():
    with Camera(login=("admin", "word")) as camera:
        async with running(kind="camera", url=camera.url("http", "admin:word@", "still"), fps=20) as ingest:
            await until(lambda: len(ingest.frames) >= 6)
    assert ingest.images[:6] == [jpeg(number) for number in range(6)]
    assert camera.sent[5] - camera.sent[0] > 0.24 and camera.authorizations.count("") == 1


@both
@in_loop
async def test_whole_frames_need_no_model(scheme):
    with Camera() as camera:
        async with aclosing(source_of(kind="camera", url=camera.url(scheme), fps=20).frames()) as frames:
            numbers = [number_of((await anext(frames)).image) for _ in range(3)]
        await until(lambda: not camera.viewers)
    assert numbers == sorted(set(numbers))


@in_loop
async def test_each_input_is_that_of_the_forwarded_picture():
    ingest = Recorder()
    ingest.preprocessings = Preprocessing(20, 33), Preprocessing(24, 24, 1, "crop", (0.5, 0, 1, 0.5))
    with Camera(b_frames=2) as camera:
        async with running(ingest, kind="camera", url=camera.url("rtsp"), fps=20):
            await until(lambda: len(ingest.frames) >= 10)
    for inputs, image in zip(ingest.inputs, ingest.images, strict=False):
        for settings in ingest.preprocessings:
            assert np.abs(inputs[settings].astype(int) - preprocess(image, settings)).mean() < 3


@in_loop
async def test_the_small_stream_is_watched_and_the_large_one_forwarded_while_it_lasts():
    def widths():
        return [Image.open(io.BytesIO(image)).width for image in ingest.images]

    with Camera(scale=2) as small, Camera() as large:
        table = {"kind": "camera", "url": small.url("rtsp"), "forward_url": large.url("rtsp"), "fps": 10}
        async with running(**table) as ingest:
            await until(lambda: widths()[-2:] == [136, 136])
            frame = ingest.frames[-1]
            assert large.sent[number_of(frame.image)] == pytest.approx(frame.captured, abs=0.2)
            large.mode = "gone"
            await until(lambda: widths()[-2:] == [68, 68])
            assert ingest.connected


@in_loop
async def test_hardware_that_pyav_lacks_is_named():
    with pytest.raises(EdgesiftError, match=r"`hardware` must be one of .* not abacus"):
        await source_of(kind="camera", url=f"rtsp://[::1]:{free_port()}/", hardware="abacus").check()


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(EdgesiftError, match=r"'yard' needs the extra edgesift\[camera\]"):
        make_source(CameraSettings(name="yard", url="rtsp://[::1]/"), tmp_path)
