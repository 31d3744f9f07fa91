"""A frame keeps its own time and name, and none is skipped on a time that cannot be trusted."""

import asyncio
import io
import os
import time
from datetime import UTC, datetime

import pytest
from PIL import Image

from edgesift.gateway.client.upload import send_files
from edgesift.images.capture import capture_time
from tests.gateway.broker import Broker
from tests.gateway.support import connected, dark_noise, dated, get, in_loop, picture, soon, status_when

QUIET = {"s": {"classes": ["cat"], "quiet_seconds": 60}}
NOW, CAT = time.time(), picture(kind="JPEG")


def at(*seconds):
    return [dated(f"2024:05:17 {each // 3600:02}:{each // 60 % 60:02}:{each % 60:02}") for each in seconds]


CARDS = {
    "an hour apart": (at(*range(0, 21600, 3600)), [NOW] * 6, 6),
    "two visits": (at(0, 1, 1, 2, 3600, 3601), [NOW] * 6, 2),
    "a stuck clock": (at(5, 5, 5, 5), [NOW] * 4, 4),
    "a clock that starts again at each visit": (at(3, 4, 3, 4), [NOW] * 4, 3),
    "no EXIF, and file times all alike": ([CAT] * 4, [NOW] * 4, 4),
    "no EXIF, and the times of a copy": ([CAT] * 5, [NOW + step for step in (0, 0.01, 1, 1.01, 1.02)], 5),
    "no EXIF, and file times ahead": ([CAT] * 4, [NOW + 3600 * hour for hour in range(1, 5)], 4),
    "no EXIF, and a camera's own file times": ([CAT] * 5, [NOW + 5 * step for step in range(5)], 2),
}


async def all_classified(client, count):
    async def is_done():
        return (await get(client, "v1/status"))[1]["totals"]["frames_accepted"] == count

    await soon(is_done)


@pytest.mark.parametrize("is_watched", [False, True], ids=["sent", "watched"])
@pytest.mark.parametrize("card", CARDS)
@in_loop
async def test_a_quiet_time_goes_by_the_best_time_and_only_if_it_can_be_trusted(tmp_path, card, is_watched):
    images, modified, expected = CARDS[card]
    paths = [tmp_path / "card" / f"{number}.jpg" for number in range(len(images))]
    paths[0].parent.mkdir()
    for path, image, seconds in zip(paths, images, modified, strict=True):
        path.write_bytes(image)
        os.utime(path, (seconds, seconds))
    sources = [{"kind": "folder", "name": "card", "path": paths[0].parent, "settle": 0.01}] * is_watched
    async with connected(tmp_path / "state", subscriptions=QUIET, sources=sources) as client:
        # Twice, as after a broken upload.
        async for _ in send_files(client, [] if is_watched else 2 * paths, "card"):
            pass
        await all_classified(client, len(paths) * (2 - is_watched))
        frames = await client.frames("s")
    assert len(frames) == expected and frames[0].original_path == ("0.jpg" if is_watched else str(paths[0]))


@in_loop
async def test_a_clock_that_sticks_silences_its_camera_for_no_more_than_a_tick(tmp_path, monkeypatch):
    reached = []
    async with connected(tmp_path, subscriptions=QUIET) as client:
        for second, captured in (0, 1000), (1, 1001), (1.5, 1001), (4, 1001), (5, 1001):
            monkeypatch.setattr(time, "time", lambda second=second: NOW + second)
            reached.append(bool((await client.send(CAT, captured=captured)).forwarded_to))
    assert reached == [True, False, False, True, True]


@in_loop
async def test_the_time_is_the_senders_or_else_exifs_and_a_copy_keeps_it(tmp_path):
    zoned = dated("2024:05:17 06:15:00", "+02:00", dark_noise(200, 100))
    moment = datetime(2024, 5, 17, 4, 15, tzinfo=UTC)
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], reduce_to=50)
        await client.send(zoned, modified=7, path="../<b>ö\n" + "x" * 900)
        await client.send(zoned, captured=5, path="é" * 600)
        await client.send(dated("2024:05:17 06:15:00"))
        await client.send(dated("0000:00:00 00:00:00"), modified=7)
        frames = await client.frames("s")
        assert capture_time(Image.open(io.BytesIO(await client.fetch(frames[0].id)))) == moment
    local = datetime(2024, 5, 17, 6, 15).timestamp()
    assert [frame.captured.timestamp() for frame in frames] == [moment.timestamp(), 5, local, 7]
    assert [frame.original_path for frame in frames] == ["../<b>ö\n" + "x" * 900, "é" * 500, None, None]


@in_loop
async def test_a_brokers_backlog_is_not_thinned_but_live_messages_are(tmp_path):
    async def is_connected():
        return (await get(client, "v1/status"))[1]["sources"][0]["connected"]

    with Broker(tmp_path) as broker:
        settings = {
            "subscriptions": QUIET,
            "sources": [{"kind": "mqtt", "name": "m", "url": broker.url, "topic": "t"}],
        }
        async with connected(tmp_path / "state", **settings) as client:
            await soon(is_connected)
        broker.publish("t", *[CAT] * 30)
        async with connected(tmp_path / "state", **settings) as client:
            await all_classified(client, 30)
            assert (await client.subscription("s")).backlog == 30
            await asyncio.sleep(0.2)
            for _ in range(5):
                await asyncio.to_thread(broker.publish, "t", CAT)
            await all_classified(client, 35)
            await status_when(client, "s", lambda status: status.skipped.get("quiet", 0) >= 3)


@pytest.mark.parametrize("fields", [{"quiet_seconds": 60}, {"skip_unchanged": True}])
@in_loop
async def test_closed_open_closed_all_arrive(tmp_path, fields):
    async with connected(tmp_path) as client:
        await client.subscribe("gate", ["cat", "fox"], **fields)
        for label in "cat", "cat", "fox", "fox", "cat", "cat":
            await client.send(picture(label))
        assert [frame.label for frame in await client.frames("gate")] == ["cat", "fox", "cat"]


@in_loop
async def test_a_scene_that_comes_back_has_changed_even_if_what_came_between_was_unwanted(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("open", ["fox"], skip_unchanged=True)
        receipts = [await client.send(picture(label)) for label in ("fox", "fox", "cat", "fox", "fox")]
    assert [len(receipt.forwarded_to) for receipt in receipts] == [1, 0, 0, 1, 0]
