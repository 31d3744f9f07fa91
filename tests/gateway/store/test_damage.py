"""A damaged outbox is noticed and named, and all that is sound in it is delivered."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway import GatewayError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.store.database import Database
from tests.gateway.support import connected, drain, get, in_loop, padded, picture

PAGE = 4096
IMAGES = [padded(6000, seed) for seed in range(40)]


async def filled(state):
    async with connected(state) as client:
        await client.subscribe("s", ["cat"])
        return {
            (await client.send(image, key="k", path=f"{n}.png")).id: image for n, image in enumerate(IMAGES)
        }


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


async def collect(client):
    """As `receive` does: a frame that has gone is passed over."""
    found = {}
    while frames := await client.frames("s"):
        for frame in frames:
            with suppress(GatewayError):
                found[frame.id] = await client.fetch(frame.id)
        await client.acknowledge("s", list(found))
    return found


@in_loop
async def test_a_frame_with_zeroed_bytes_is_named_and_counted_and_can_be_sent_again(tmp_path, caplog):
    sent, path = await filled(tmp_path), tmp_path / "outbox.sqlite"
    overwrite(path, path.read_bytes().index(IMAGES[7][-100:]), bytes(50))
    async with connected(tmp_path) as client:
        assert list((await collect(client)).values()) == IMAGES[:7] + IMAGES[8:]
        assert (await client.subscription("s")).skipped == {"damaged": 1}
        (problem,) = (await get(client, "v1/status"))[1]["problems"]
        assert f"{list(sent)[7]} ('7.png')" in problem and problem in caplog.text
        for image in IMAGES[6:9]:
            await client.send(image, key="k")
        assert list((await drain(client, "s")).values()) == [IMAGES[7]]


@in_loop
async def test_whichever_table_is_damaged_the_gateway_goes_on_and_accounts_for_every_frame(tmp_path):
    sent = await filled(tmp_path / "sound")
    with closing(sqlite3.connect(tmp_path / "sound/outbox.sqlite")) as database:
        roots = dict(database.execute("SELECT name, rootpage FROM sqlite_master WHERE rootpage"))
    spots = {name: ((page - 1) * PAGE, PAGE) for name, page in (roots | {"an overflow page": 50}).items()}
    # SQLite reads these without complaint.
    spots["a page's pointers"] = (roots["deliveries"] - 1) * PAGE + 28, 512
    spots["an index's entry"] = roots["sqlite_autoindex_frames_1"] * PAGE - 900, 32
    spots["another index's entry"] = roots["deliveries_of_frame"] * PAGE - 52, 32
    for name, (start, size) in spots.items():
        state = shutil.copytree(tmp_path / "sound", tmp_path / name)
        overwrite(state / "outbox.sqlite", start, bytes(size))
        async with connected(state, subscriptions={"s": {"classes": ["cat"]}}) as client:
            found = await collect(client)
            counted = (await client.subscription("s")).skipped.get("damaged", 0)
            new = await client.send(picture(), key="k")
            assert await drain(client, "s") == {new.id: picture()}, name
        files = {path.read_bytes() for path in state.glob("damaged-*/*.png")}
        assert found.items() <= sent.items() and files <= set(IMAGES), name
        assert len(found) + max(counted, len(files)) == len(sent), name
        assert name == "pieces" or len(found) + len(files) >= len(sent) - 2, name


@pytest.mark.parametrize("is_running", [False, True])
@in_loop
async def test_a_file_that_is_cut_short_gives_the_frames_before_the_cut(tmp_path, caplog, is_running):
    sent, path = await filled(tmp_path), tmp_path / "outbox.sqlite"
    if not is_running:
        os.truncate(path, path.stat().st_size - 5 * PAGE)
    async with connected(tmp_path) as client:
        if is_running:
            os.truncate(path, path.stat().st_size - 5 * PAGE)
        found = await collect(client)
        lost = (await client.subscription("s")).skipped["damaged"]
    assert found.items() <= sent.items() and len(found) + lost == len(sent) and 0 < lost < 8
    assert f"and {lost} lost" in caplog.text and len(list(tmp_path.glob("damaged-*/outbox.sqlite"))) == 1


@in_loop
async def test_a_file_cut_to_nothing_is_said_to_be(tmp_path, caplog):
    await filled(tmp_path)
    assert not caplog.text
    os.truncate(tmp_path / "outbox.sqlite", 0)
    async with connected(tmp_path) as client:
        (problem,) = (await get(client, "v1/status"))[1]["problems"]
    assert "cut to nothing" in problem and problem in caplog.text


@pytest.mark.parametrize("is_of_version_1", [False, True])
@in_loop
async def test_the_file_shrinks_as_a_backlog_drains(tmp_path, is_of_version_1):
    if is_of_version_1:
        shutil.copy(Path(__file__).parents[2] / "stored/format-1/state/outbox.sqlite", tmp_path)
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["fox"], "fast")
        for name in ("cats", "others")[: 2 * is_of_version_1]:
            await client.unsubscribe(name)
        images = [picture("fox") + padded(MIB, seed) for seed in range(16)]
        ids = [(await client.send(image)).id for image in images]
        await client.acknowledge("s", ids[:8])
        assert (await client.subscription("s")).backlog == 8
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 9 * MIB
        assert list((await drain(client, "s")).values()) == images[8:]


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(EdgesiftError, match=r"needs SQLite 3\.35"):
        Database(tmp_path / "outbox.sqlite")
