"""A full outbox, and whose frames give way."""

import asyncio
import logging

import pytest

from edgesift.gateway import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import parse
from edgesift.gateway.settings import Settings
from tests.gateway.support import connected, drain, get, in_loop, padded, picture, soon

SIZE = 100_000


def fox(seed):
    return (picture("fox") + padded(SIZE, seed))[:SIZE]


async def fill(client):
    """The ids of the cats that were taken, and the refusal of the next."""
    ids = []
    with pytest.raises(UnavailableError) as refusal:
        while True:
            ids.append((await client.send(padded(SIZE, len(ids)), key="k")).id)
    return ids, str(refusal.value)


@in_loop
async def test_a_forgotten_subscription_misses_frames_past_its_share_and_stops_no_other(tmp_path, caplog):
    async with connected(tmp_path, outbox_megabytes=1) as client:
        await client.subscribe("forgotten", ["cat", "fox"])
        await client.subscribe("live", ["cat"])
        receipts = []
        for seed in range(20):
            receipts += [await client.send(image, key="k") for image in (padded(SIZE, seed), fox(seed))]
            assert list((await drain(client, "live")).values()) == [padded(SIZE, seed)]
        assert [receipt.missed_by for receipt in receipts] == [[]] * 5 + [["forgotten"]] * 35
        status = await client.subscription("forgotten")
        assert (status.backlog, status.backlog_bytes, status.skipped) == (5, 5 * SIZE, {"full": 35})
        assert "outbox_megabytes = 1 is full" in status.problem and caplog.text.count(status.problem) == 1
        assert await get(client, "healthz") == (200, {"status": "degraded"})

        assert list(await drain(client, "forgotten")) == [receipt.id for receipt in receipts[:5]]
        assert await get(client, "healthz") == (200, {"status": "ok"})
        await client.send(padded(SIZE, 19), key="k")
        assert [len(await drain(client, name)) for name in ("forgotten", "live")] == [1, 0]


@in_loop
async def test_a_full_outbox_names_its_limit_and_who_holds_it_everywhere(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    async with connected(tmp_path, outbox_megabytes=1) as client:
        await client.subscribe("old", ["cat"])
        ids, refusal = await fill(client)
        assert len(ids) == 10 and "outbox_megabytes = 1," in refusal and "'old' holds 1.0 MB" in refusal
        assert "disk" not in refusal and caplog.text.count(refusal) == 1
        assert await get(client, "healthz") == (503, {"status": "full"})
        assert (await get(client, "v1/status"))[1]["problems"] == [refusal]
        await client.unsubscribe("old")
        assert "the outbox: working again" in caplog.text
        assert await get(client, "healthz") == (200, {"status": "ok"})


@in_loop
async def test_a_newcomer_gets_its_share_of_an_outbox_that_another_has_filled(tmp_path):
    async with connected(tmp_path, outbox_megabytes=1) as client:
        await client.subscribe("old", ["cat"])
        cats, _ = await fill(client)
        await client.subscribe("new", ["fox"])
        assert (await client.send(padded(SIZE, 99))).missed_by == ["old"]
        foxes = [(await client.send(fox(seed))).id for seed in range(5)]
        with pytest.raises(UnavailableError):
            await client.send(fox(5))
        assert (await client.subscription("old")).skipped == {"full": 6}
        assert [list(await drain(client, name)) for name in ("old", "new")] == [cats[:5], foxes]
        await client.send(padded(SIZE, 9), key="k")
        assert list(await drain(client, "old")) == cats[9:]


@in_loop
async def test_a_subscriber_that_is_only_slow_makes_senders_wait_and_misses_nothing(tmp_path):
    async with connected(tmp_path, outbox_megabytes=1) as client:
        await client.subscribe("slow", ["cat"])
        await client.subscribe("idle", ["fox"])
        await client.acknowledge("slow", [(await client.send(picture())).id])
        ids, _ = await fill(client)
        assert (await client.send(fox(0))).forwarded_to == ["idle"]
        assert not (await client.subscription("slow")).skipped and list(await drain(client, "slow")) == ids


@in_loop
async def test_a_file_larger_than_the_quota_is_kept_and_named_and_the_folder_goes_on(tmp_path):
    folder, cat = tmp_path / "in", picture(kind="JPEG")
    folder.mkdir()
    (folder / "a.jpg").write_bytes(cat + bytes(3000))
    (folder / "b.jpg").write_bytes(cat)
    source = {"kind": "folder", "name": "in", "path": folder, "settle": 0.01, "delete": True}
    settings = {"outbox_megabytes": 0.002, "sources": [source], "subscriptions": {"s": {"classes": ["cat"]}}}

    async def is_named():
        return "a.jpg: the frame is larger" in (
            (await get(client, "v1/status"))[1]["sources"][0]["problem"] or ""
        )

    async with connected(tmp_path / "state", **settings) as client:
        await soon(is_named)
        assert list((await drain(client, "s")).values()) == [cat]
        with pytest.raises(GatewayError, match=r"outbox_megabytes = 0\.002") as refusal:
            await client.send(padded(3000), "porch")
        assert refusal.value.status == 413
        assert (await get(client, "v1/status"))[1]["sources"][1]["bad"] == 1
    assert [path.name for path in folder.iterdir()] == ["a.jpg"]


@in_loop
async def test_a_folder_deletes_nothing_without_a_subscription_nor_a_file_that_one_missed(tmp_path):
    folder, cat = tmp_path / "in", picture(kind="JPEG")
    folder.mkdir()
    for number in range(4):
        (folder / f"{number}.jpg").write_bytes(cat + bytes(1000 - len(cat)))
    source = {"kind": "folder", "name": "in", "path": folder, "settle": 0.01, "delete": True}

    async def source_has(key, value):
        return (await get(client, "v1/status"))[1]["sources"][0][key] == value

    async with connected(tmp_path / "state", outbox_megabytes=0.004, sources=[source]) as client:
        await soon(lambda: source_has("problem", "its files wait until there is a subscription"))
        await asyncio.sleep(0.1)
        assert len(list(folder.iterdir())) == 4
    subscriptions = {"cats": {"classes": ["cat"]}, "foxes": {"classes": ["fox"]}}
    async with connected(
        tmp_path / "state", outbox_megabytes=0.004, sources=[source], subscriptions=subscriptions
    ) as client:
        await soon(lambda: source_has("frames", 4))
        await asyncio.sleep(0.1)
        assert (await client.subscription("cats")).skipped == {"full": 2}
    assert sorted(path.name for path in folder.iterdir()) == ["2.jpg", "3.jpg"]


@in_loop
async def test_keep_newest_spares_a_frame_that_a_live_reader_was_told_of_or_is_fetching(tmp_path):
    photo = padded(20_000_000)
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], keep_newest=1)
        first = await client.send(photo)
        async with client._session.get(client._url / "v1/frames" / first.id) as download:
            second = await client.send(picture())
            assert await download.read() == photo
        await client.acknowledge("s", [first.id])
        assert [frame.id for frame in await client.frames("s", wait=1)] == [second.id]
        newest = [await client.send(picture()) for _ in range(2)][-1]
        assert list(await drain(client, "s")) == [second.id, newest.id]


def test_a_quota_beyond_any_disk_is_refused_by_name():
    with pytest.raises(GatewayError, match="outbox_megabytes"):
        parse(Settings, {"outbox_megabytes": 1e308})
