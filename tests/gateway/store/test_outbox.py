import asyncio
import shutil
import sqlite3
from contextlib import aclosing, closing

import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway import GatewayError, UnavailableError, subscriptions
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.pipeline.types import Frame, Match, Subscription
from edgesift.gateway.store import keys
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.disk import space_of
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import PIECE_BYTES, Outbox
from edgesift.gateway.store.schema import MIGRATIONS
from edgesift.gateway.store.tables import SubscriptionTable
from edgesift.runtime import Prediction
from tests.gateway.support import connected, drain, in_loop, padded, picture


def stored_bytes(state):
    with closing(sqlite3.connect(state / "outbox.sqlite")) as database:
        return database.execute("SELECT total(length(data)) FROM pieces").fetchone()[0]


@in_loop
async def test_bytes_are_stored_once_and_go_with_the_last_subscriber(tmp_path):
    image = padded(100_000)
    async with connected(tmp_path) as client:
        for name in "abc":
            await client.subscribe(name, ["cat"])
        first, second = [(await client.send(image)).id for _ in range(2)]
        await client.send(picture("dog"))
    assert stored_bytes(tmp_path) == 2 * len(image)

    async with connected(tmp_path) as client:
        assert await client.acknowledge("a", [first, second, first, "unknown"]) == 2
        assert await client.acknowledge("a", [first]) == 0
        await client.unsubscribe("b")
        assert await client.fetch(first) == image
        await client.acknowledge("c", [first])
        with pytest.raises(GatewayError, match="no frame"):
            await client.fetch(first)
        assert (await client.subscription("c")).backlog == 1
        await client.unsubscribe("c")
    assert stored_bytes(tmp_path) == 0


@in_loop
async def test_frames_come_back_whole_at_every_size_and_the_file_shrinks_after(tmp_path):
    sizes = (PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 2 * PIECE_BYTES, 32 * MIB)
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"])
        sent = {(await client.send(image)).id: image for image in map(padded, sizes)}
        assert await drain(client, "s") == sent
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < MIB


@in_loop
async def test_frames_are_refused_while_the_disk_still_has_room_for_acknowledgements(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)

    def small_disk(path):
        used = (tmp_path / "outbox.sqlite").stat().st_size
        return usage._replace(total=8 * MIB, used=used, free=8 * MIB - used)

    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"])
        for _ in range(2):
            sent = {
                (await client.send(image)).id: image for image in (padded(MIB, seed) for seed in range(5))
            }
            with pytest.raises(UnavailableError, match="disk is full") as refusal:
                await client.send(padded(MIB))
            assert refusal.value.retry_after
            assert (await client.send(picture("dog"))).forwarded_to == []
            assert await drain(client, "s") == sent


@in_loop
async def test_keep_newest_drops_only_that_subscriptions_oldest_and_counts_them(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("all", ["cat"])
        await client.subscribe("newest", ["cat"], keep_newest=2)
        ids = [(await client.send(picture())).id for _ in range(5)]
        assert (await client.subscription("newest")).skipped == {"oldest": 3}
        assert list(await drain(client, "newest")) == ids[3:]
        assert list(await drain(client, "all")) == ids


@in_loop
async def test_a_full_outbox_drops_only_frames_whose_every_subscriber_allowed_it(tmp_path):
    def fox(seed):
        return picture("fox") + padded(MIB, seed)

    async with connected(tmp_path, outbox_megabytes=4.5) as client:
        await client.subscribe("firm", ["cat"])
        await client.subscribe("loose", ["cat", "fox"], keep_newest=100)
        cats = [(await client.send(padded(MIB, seed))).id for seed in range(2)]
        foxes = [(await client.send(fox(seed))).id for seed in range(5)]
        # Both foxes would have to go and would still not make room, so both stay.
        with pytest.raises(UnavailableError, match="outbox is full"):
            await client.send(padded(3 * MIB))
        assert [frame.id for frame in await client.frames("loose")] == cats + foxes[3:]
        assert (await client.subscription("loose")).skipped == {"oldest": 3}

        await client.subscribe("loose", ["cat", "fox"])
        with pytest.raises(UnavailableError, match="outbox is full"):
            await client.send(fox(5))
        await client.subscribe("loose", ["cat", "fox"], keep_newest=100)
        await client.acknowledge("firm", cats[:1])
        foxes.append((await client.send(fox(5))).id)
        assert [frame.id for frame in await client.frames("loose")] == cats[1:] + foxes[3:]
        await client.unsubscribe("firm")
        foxes.append((await client.send(fox(6))).id)
        assert list(await drain(client, "loose")) == foxes[3:]


@in_loop
async def test_a_keyed_frame_is_forwarded_once_however_and_whenever_it_comes_again(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"])
        first, *others = await asyncio.gather(*(client.send(picture(), "porch", key="1") for _ in range(4)))
        assert others == [first] * 3 and first.forwarded_to == ["s"]
        assert list(await drain(client, "s")) == [first.id]
    async with connected(tmp_path) as client:
        assert await client.send(picture(), "porch", key="1") == first
        different = [(picture(), "porch", "2"), (picture(), "yard", "1"), (padded(999), "porch", "1")]
        ids = [(await client.send(image, source, key=key)).id for image, source, key in different]
        assert list(await drain(client, "s")) == ids and first.id not in ids


@in_loop
async def test_a_forgotten_key_does_not_double_a_frame_that_still_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "KEYS_REMEMBERED", 1)
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"])
        ids = [(await client.send(picture(), key=key)).id for key in "aba"]
        assert list(await drain(client, "s")) == ids[:2]


def test_the_work_for_a_frame_does_not_grow_with_the_backlog(tmp_path):
    """Counted in SQLite's own instructions, which a busy machine cannot blur."""
    with closing(Database(tmp_path / "db")) as database:
        box, table, connection = Outbox(database, None), SubscriptionTable(database), database.connection
        connection.execute("BEGIN")
        limited = {"keep_newest": 10**6, "bytes_per_hour": 10**9, "quiet_seconds": 1}
        idle, busy = (
            table.put(Subscription(0, name, Rule(classes=("cat",), **fields), owner="me"))
            for name, fields in (("idle", {}), ("busy", limited))
        )
        matches = [Match(each, Prediction("cat", 1.0, 0), "cat") for each in (idle, busy)]

        def store(number):
            box.store(Frame(f"{number:032}", f"camera {number}", 0, 0, b"x", is_keyed=True), matches)

        def steps_for_a_round(number):
            steps = []
            connection.set_progress_handler(lambda: steps.append(1), 1)
            store(number)
            (oldest,) = box.oldest(busy, 1)
            assert box.oldest(busy, 1, with_set_aside=False) == [oldest]
            assert box.piece(oldest.id, 0, "me") and not box.piece(oldest.id, 0, "you")
            assert box.acknowledge(busy, [oldest.id]) == box.acknowledge(idle, [oldest.id]) == 1
            assert box.backlogs() and not box.shares._drop_oldest()
            connection.set_progress_handler(None, 1)
            return len(steps)

        early = steps_for_a_round(0)
        for number in range(1, 1500):
            store(number)
        assert steps_for_a_round(1500) < 1.5 * early


@in_loop
async def test_jobs_share_a_synced_commit_and_one_that_fails_harms_no_other(tmp_path):
    with closing(Database(tmp_path / "db")) as database:
        connection = database.connection
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
        connection.execute("CREATE TABLE numbers (number)")
        statements = []
        connection.set_trace_callback(statements.append)

        def insert(number):
            connection.execute("INSERT INTO numbers VALUES (?)", (number,))
            return 1 / number

        async with aclosing(Committer(database)) as committer:
            await asyncio.gather(*(committer.run(insert, 1) for _ in range(50)))
            assert statements.count("COMMIT") == 1
            outcomes = await asyncio.gather(
                *(committer.run(insert, n) for n in (2, 0, 4)), return_exceptions=True
            )
        assert outcomes[::2] == [0.5, 0.25]
        assert isinstance(outcomes[1], ZeroDivisionError)
        assert connection.execute("SELECT number FROM numbers WHERE number != 1").fetchall() == [(2,), (4,)]


@in_loop
async def test_the_number_of_subscriptions_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(subscriptions, "MAX_SUBSCRIPTIONS", 1)
    async with connected(tmp_path) as client:
        await client.subscribe("a", ["cat"])
        await client.subscribe("a", ["dog"])
        with pytest.raises(GatewayError, match="limit of 1 subscriptions"):
            await client.subscribe("b", ["cat"])


def test_a_file_of_version_1_keeps_its_keys_and_has_its_bytes_counted(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as old:
        old.executescript(f"""
            {MIGRATIONS[0]}
            PRAGMA user_version = 1;
            INSERT INTO subscriptions VALUES (4, 'a', '{{}}', NULL, NULL, 0, 1, 0),
                (5, 'b', '{{}}', NULL, NULL, 0, 1, 0);
            INSERT INTO frames VALUES (1, 'x', 'yard', 0, 0, 700, 0, 2);
            INSERT INTO deliveries VALUES (4, 1, 'cat', 1, 0, 'cat'), (5, 1, 'cat', 1, 0, 'cat');
            INSERT INTO keyed_frames VALUES (1, 'y', '["b"]');
            INSERT INTO last_forwarded VALUES (1, 4, 'yard', 'cat', 0, ''), (2, 4, 'yard', 'dog', 0, '');
        """)
    with closing(Database(tmp_path / "db")) as database:
        assert [backlog.size for backlog in Outbox(database, None).backlogs().values()] == [700, 700]
        assert space_of(database.connection, database.path, None).used == 700
        assert keys.Keys(database).earlier("y") == (["b"], [5])
        assert database.execute("SELECT matched FROM last_forwarded").fetchall() == [("dog",)]


def test_a_newer_or_damaged_file_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    for content, cause in [(path.read_bytes(), "upgrade edgesift"), (b"words " * 999, "not a database")]:
        path.write_bytes(content)
        with pytest.raises(EdgesiftError, match=cause):
            Database(path)
        assert path.read_bytes() == content
