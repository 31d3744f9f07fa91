"""Frames that wait for their subscribers. Every method runs on the committer's thread, in its transaction."""

import json
import shutil
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgesift.gateway.errors import GatewayError, UnavailableError
from edgesift.gateway.limits import DISK_RESERVE_BYTES, MAX_SUBSCRIPTIONS, MIB
from edgesift.gateway.messages import Delivery, Rule
from edgesift.gateway.routing import Decision, Subscription

PIECE_BYTES = MIB // 2
"""Frames are stored and served in pieces, so a slow download holds a piece in memory, not a whole photo."""


@dataclass(frozen=True)
class Frame:
    id: str
    source: str
    received: float
    data: bytes


class Outbox:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._execute = connection.execute
        self._path = path

    def subscriptions(self) -> list[Subscription]:
        rows = self._execute("SELECT key, name, rule FROM subscriptions ORDER BY name")
        return [Subscription(key, name, Rule.model_validate_json(rule)) for key, name, rule in rows]

    def backlogs(self) -> dict[int, int]:
        return dict(self._execute("SELECT key, backlog FROM subscriptions"))

    def subscribe(self, name: str, rule: Rule, replace: bool) -> tuple[Subscription, bool]:
        """The subscription, and whether it is new. One that changes keeps its backlog."""
        text = rule.model_dump_json()
        if row := self._execute("SELECT key, rule FROM subscriptions WHERE name = ?", (name,)).fetchone():
            key, old = row
            if Rule.model_validate_json(old) != rule:
                if not replace:
                    raise GatewayError(
                        f"the subscription {name!r} exists and asks for something else, {old}", 409
                    )
                self._execute("UPDATE subscriptions SET rule = ? WHERE key = ?", (text, key))
            return Subscription(key, name, rule), False
        if self._number("SELECT count(*) FROM subscriptions") >= MAX_SUBSCRIPTIONS:
            raise GatewayError(f"the gateway has its limit of {MAX_SUBSCRIPTIONS} subscriptions: delete one")
        key = self._execute("INSERT INTO subscriptions (name, rule) VALUES (?, ?)", (name, text)).lastrowid
        assert key is not None
        return Subscription(key, name, rule), True

    def unsubscribe(self, subscription: Subscription) -> None:
        self._execute("DELETE FROM subscriptions WHERE key = ?", (subscription.key,))

    def store(self, frame: Frame, decision: Decision) -> list[Subscription]:
        """Queue a frame for those who want it and still exist, and return them."""
        wanted_by = [
            (subscription, prediction)
            for subscription, prediction in decision.wanted_by
            if self._number("SELECT count(*) FROM subscriptions WHERE key = ?", subscription.key)
        ]
        if not wanted_by:
            return []
        size = len(frame.data)
        self._check_room(size)
        key = self._execute(
            "INSERT INTO frames (id, source, received, size) VALUES (?, ?, ?, ?)",
            (frame.id, frame.source, frame.received, size),
        ).lastrowid
        for start in range(0, size, PIECE_BYTES):
            piece = memoryview(frame.data)[start : start + PIECE_BYTES]
            self._execute("INSERT INTO pieces (frame, start, data) VALUES (?, ?, ?)", (key, start, piece))
        for subscription, prediction in wanted_by:
            self._execute(
                "INSERT INTO deliveries (subscription, frame, label, confidence, exit)"
                " VALUES (?, ?, ?, ?, ?)",
                (subscription.key, key, prediction.label, prediction.confidence, prediction.exit),
            )
        return [subscription for subscription, _ in wanted_by]

    def oldest(self, subscription: Subscription, limit: int) -> list[Delivery]:
        rows = self._execute(
            "SELECT id, label, confidence, exit, source, received, size FROM deliveries"
            " JOIN frames ON frames.key = frame WHERE subscription = ? ORDER BY frame LIMIT ?",
            (subscription.key, limit),
        )
        columns = [column[0] for column in rows.description]
        return [Delivery(**dict(zip(columns, row, strict=True))) for row in rows]

    def piece(self, frame_id: str, start: int) -> tuple[bytes, int] | None:
        """The piece of a frame that begins at byte `start`, and the size of the whole."""
        row: tuple[bytes, int] | None = self._execute(
            "SELECT data, size FROM frames JOIN pieces ON frame = frames.key WHERE id = ? AND start = ?",
            (frame_id, start),
        ).fetchone()
        return row

    def acknowledge(self, subscription: Subscription, ids: Sequence[str]) -> int:
        return self._execute(
            "DELETE FROM deliveries WHERE subscription = ?"
            " AND frame IN (SELECT key FROM frames WHERE id IN (SELECT value FROM json_each(?)))",
            (subscription.key, json.dumps(ids)),
        ).rowcount

    def _check_room(self, size: int) -> None:
        """An acknowledgement is a write too, so a disk filled to the brim could never drain."""
        disk = shutil.disk_usage(self._path)
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        # The file's free pages are room, and pages that are only in the log so far will take some.
        room = disk.free + self._path.stat().st_size - pages * self._number("PRAGMA page_size")
        if room - size < min(DISK_RESERVE_BYTES, disk.total // 4):
            raise UnavailableError(
                "the gateway's disk is full: free some space, or collect the waiting frames", 10
            )

    def _number(self, query: str, *parameters: int) -> int:
        return int(self._execute(query, parameters).fetchone()[0])
