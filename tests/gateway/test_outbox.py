import asyncio
import shutil
import sqlite3
from contextlib import aclosing, closing

import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway import GatewayError, UnavailableError, outbox
from edgesift.gateway.committer import Committer
from edgesift.gateway.limits import MIB
from edgesift.gateway.messages import Rule
from edgesift.gateway.outbox import PIECE_BYTES, Frame, Outbox
from edgesift.gateway.routing import Decision
from edgesift.gateway.schema import MIGRATIONS, connect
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


def test_the_work_for_a_frame_does_not_grow_with_the_backlog(tmp_path):
    """Counted in SQLite's own instructions, which a busy machine cannot blur."""
    with closing(connect(tmp_path / "db")) as connection:
        box = Outbox(connection, tmp_path / "db")
        connection.execute("BEGIN")
        idle, busy = (box.subscribe(name, Rule(classes=("cat",)), True)[0] for name in ("idle", "busy"))
        cat = Prediction("cat", 1.0, 0)

        def store(frame_id):
            box.store(Frame(frame_id, "porch", 0.0, b"x"), Decision(cat, [(idle, cat), (busy, cat)]))

        def steps_for_a_round(frame_id):
            steps = []
            connection.set_progress_handler(lambda: steps.append(1), 1)
            store(frame_id)
            (oldest,) = box.oldest(busy, 1)
            box.piece(oldest.id, 0)
            assert box.acknowledge(busy, [oldest.id]) == box.acknowledge(idle, [oldest.id]) == 1
            box.backlogs()
            connection.set_progress_handler(None, 1)
            return len(steps)

        early = steps_for_a_round("early")
        for number in range(3000):
            store(str(number))
        assert steps_for_a_round("late") < 1.5 * early


@in_loop
async def test_jobs_share_a_synced_commit_and_one_that_fails_harms_no_other(tmp_path):
    with closing(connect(tmp_path / "db")) as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
        connection.execute("CREATE TABLE numbers (number)")
        statements = []
        connection.set_trace_callback(statements.append)

        def insert(number):
            connection.execute("INSERT INTO numbers VALUES (?)", (number,))
            return 1 / number

        async with aclosing(Committer(connection)) as committer:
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
    monkeypatch.setattr(outbox, "MAX_SUBSCRIPTIONS", 1)
    async with connected(tmp_path) as client:
        await client.subscribe("a", ["cat"])
        await client.subscribe("a", ["dog"])
        with pytest.raises(GatewayError, match="limit of 1 subscriptions"):
            await client.subscribe("b", ["cat"])


def test_a_newer_or_damaged_file_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    for content, cause in [(path.read_bytes(), "upgrade edgesift"), (b"words " * 999, "not a database")]:
        path.write_bytes(content)
        with pytest.raises(EdgesiftError, match=cause):
            connect(path)
        assert path.read_bytes() == content
