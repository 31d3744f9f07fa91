import io
import time

import numpy as np
import pytest
from PIL import Image

from edgesift.gateway import UnavailableError
from edgesift.gateway.api.limits import MIB
from tests.gateway.support import connected, drain, encoded, grey, in_loop, padded, picture


@in_loop
async def test_a_quiet_time_is_by_source_and_class_and_outlasts_a_restart(tmp_path):
    async def reaches(label, source, captured):
        return "quiet" in (await client.send(picture(label), source, captured=captured)).forwarded_to

    async with connected(tmp_path) as client:
        await client.subscribe("quiet", ["cat", "dog"], quiet_seconds=60)
        await client.subscribe("plain", ["cat"])
        assert await reaches("cat", "porch", 1000)
    async with connected(tmp_path) as client:
        assert not await reaches("cat", "porch", 1059)
        assert await reaches("dog", "porch", 1059) and await reaches("cat", "yard", 1059)
        assert await reaches("cat", "porch", 1060)
        assert await reaches("cat", "porch", 4e9) and await reaches("cat", "porch", 1200)
        assert (await client.subscription("quiet")).skipped == {"quiet": 1}
        assert (await client.subscription("plain")).backlog == 6


@in_loop
async def test_a_frame_that_was_refused_does_not_silence_its_own_retry(tmp_path):
    async with connected(tmp_path, outbox_megabytes=1.5) as client:
        await client.subscribe("s", ["cat"], quiet_seconds=60, skip_unchanged=True, bytes_per_hour=2 * MIB)
        await client.send(padded(MIB), "yard")
        with pytest.raises(UnavailableError):
            await client.send(padded(MIB), "porch", key="1")
        await drain(client, "s")
        assert (await client.send(padded(MIB), "porch", key="1")).forwarded_to == ["s"]


@in_loop
async def test_an_unchanged_scene_is_skipped_but_not_a_change_in_one_part_or_a_slow_drift(tmp_path):
    visitor = np.full((8, 8), 20, np.uint8)
    visitor[:2, :2] = 60
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], skip_unchanged=True)
        frames = [grey(10), grey(12), grey(16), grey(20), encoded(Image.fromarray(visitor))]
        assert [len((await client.send(frame)).forwarded_to) for frame in frames] == [1, 0, 0, 1, 1]
        assert (await client.subscription("s")).skipped == {"unchanged": 2}


@in_loop
async def test_the_cap_on_bytes_holds_for_any_hour(tmp_path, monkeypatch):
    async def reaches(seconds, image):
        monkeypatch.setattr(time, "time", lambda: 1e9 + seconds)
        return bool((await client.send(image)).forwarded_to)

    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], bytes_per_hour=2000, audit=1)
        assert await reaches(0, padded(1000)) and await reaches(3000, padded(1000))
        assert not await reaches(3599, padded(1000)) and not await reaches(3599, picture("dog"))
        assert await reaches(3660, padded(1000)) and not await reaches(3661, padded(1000))
        assert (await client.subscription("s")).skipped == {"bytes": 3}


@in_loop
async def test_audits_are_marked_and_no_quiet_time_thins_them(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], audit=1, quiet_seconds=60, skip_unchanged=True)
        for label in ("fox", "fox", "cat", "cat"):
            await client.send(picture(label))
        seen = [(frame.label, frame.matched, frame.audit) for frame in await client.frames("s")]
    assert seen == [("fox", None, True), ("fox", None, True), ("cat", "cat", False)]


@in_loop
async def test_a_reduced_copy_is_upright_and_goes_only_to_those_who_asked(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise = np.random.default_rng(0).integers(0, 40, (300, 600, 3), np.uint8)
    photo = encoded(Image.fromarray(noise), "JPEG", exif=exif)
    async with connected(tmp_path) as client:
        for name, side in ("small", 100), ("large", 600), ("whole", None):
            await client.subscribe(name, ["cat"], reduce_to=side)
        receipt = await client.send(photo)
        (frame,) = await client.frames("small")
        copy = await client.fetch(frame.id)
        assert (frame.reduced, frame.size, Image.open(io.BytesIO(copy)).size) == (True, len(copy), (50, 100))
        assert await drain(client, "large") == await drain(client, "whole") == {receipt.id: photo}
        assert await drain(client, "small") == {f"{receipt.id}-100": copy}
