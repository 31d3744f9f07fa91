"""Frames that wait for their subscribers. Every method runs as a job of the committer, in its transaction."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from edgesift.gateway.frames import Frame, Match, Subscription
from edgesift.gateway.limits import KEYS_REMEMBERED, MIB
from edgesift.gateway.messages import Delivery
from edgesift.gateway.store.disk import Disk, disk_is_full
from edgesift.gateway.store.throttle import Throttle

PIECE_BYTES = MIB // 8
"""Frames are stored and served in pieces, so a slow download holds a piece in memory, not a whole photo."""


@dataclass(slots=True)
class Stored:
    forwarded_to: list[str] = field(default_factory=list)
    queued: list[Subscription] = field(default_factory=list)
    """Those of `forwarded_to` that got it now, which is none if the frame came before."""
    size: int = 0
    skipped: list[tuple[int, str]] = field(default_factory=list)
    """A subscription's key and a reason, for this frame or for an old one that made way."""


class Outbox:
    def __init__(self, connection: sqlite3.Connection, disk: Disk) -> None:
        self._execute = connection.execute
        self._disk = disk
        self._throttle = Throttle(connection)

    def store(self, frame: Frame, matches: Sequence[Match]) -> Stored:
        """Queue a frame for those who want it, still exist and do not skip it."""
        if frame.is_keyed and (earlier := self._earlier_receipt(frame.id)) is not None:
            return Stored(earlier)
        stored = Stored()
        takers: dict[str, list[Match]] = defaultdict(list)
        for match in matches:
            subscription = match.subscription
            if not self._execute("SELECT 1 FROM subscriptions WHERE key = ?", (subscription.key,)).fetchone():
                continue
            frame_id, data = frame.as_wanted_by(subscription)
            if reason := self._throttle.reason_to_skip(frame, match, len(data)):
                stored.skipped.append((subscription.key, reason))
            else:
                self._throttle.record(frame, match, len(data))
                takers[frame_id].append(match)
                stored.queued.append(subscription)
        for subscription in stored.queued:
            if subscription.rule.keep_newest:
                self._trim(subscription, subscription.rule.keep_newest - 1, stored)
        versions = [(*frame.as_wanted_by(each[0].subscription), each) for each in takers.values()]
        stored.size = sum(len(data) for _, data, _ in versions)
        while versions and self._disk.room() < stored.size:
            self._drop_oldest(stored)
        for frame_id, data, each in versions:
            self._insert(frame, frame_id, data, each)
        stored.forwarded_to = sorted(subscription.name for subscription in stored.queued)
        if frame.is_keyed and versions:
            self._remember(frame.id, stored.forwarded_to)
        return stored

    def oldest(self, subscription: Subscription, limit: int) -> list[Delivery]:
        rows = self._execute(
            "SELECT id, label, confidence, exit, source, received, size, captured, matched, reduced,"
            " unfamiliar, matched IS NULL AS audit FROM deliveries JOIN frames ON frames.key = frame"
            " WHERE subscription = ? ORDER BY frame LIMIT ?",
            (subscription.key, limit),
        )
        columns = [column[0] for column in rows.description]
        return [Delivery(**dict(zip(columns, row, strict=True))) for row in rows.fetchall()]

    def piece(self, frame_id: str, start: int, owner: str | None) -> tuple[bytes, int] | None:
        """The piece of a frame that begins at byte `start`, and the size of the whole.

        With an `owner`, only of a frame that waits for one of that owner's subscriptions.
        """
        row: tuple[bytes, int] | None = self._execute(
            "SELECT data, size FROM frames JOIN pieces ON pieces.frame = frames.key"
            " WHERE id = ? AND start = ? AND (?3 IS NULL OR EXISTS ("
            "   SELECT 1 FROM deliveries CROSS JOIN subscriptions ON subscriptions.key = subscription"
            "   WHERE deliveries.frame = frames.key AND owner = ?3))",
            (frame_id, start, owner),
        ).fetchone()
        return row

    def acknowledge(self, subscription: Subscription, ids: Sequence[str]) -> int:
        return self._execute(
            "DELETE FROM deliveries WHERE subscription = ?"
            " AND frame IN (SELECT key FROM frames WHERE id IN (SELECT value FROM json_each(?)))",
            (subscription.key, json.dumps(ids)),
        ).rowcount

    def _insert(self, frame: Frame, frame_id: str, data: bytes, matches: list[Match]) -> None:
        keys = json.dumps([match.subscription.key for match in matches])
        key = self._execute(
            "INSERT INTO frames (id, source, received, captured, size, reduced, firm)"
            " SELECT ?, ?, ?, ?, ?, ?, sum(firm) FROM subscriptions"
            " WHERE key IN (SELECT value FROM json_each(?))",
            (frame_id, frame.source, frame.received, frame.captured, len(data), frame_id != frame.id, keys),
        ).lastrowid
        for start in range(0, len(data), PIECE_BYTES):
            piece = memoryview(data)[start : start + PIECE_BYTES]
            self._execute("INSERT INTO pieces (frame, start, data) VALUES (?, ?, ?)", (key, start, piece))
        for match in matches:
            seen, taker = match.prediction, match.subscription.key
            self._execute(
                "INSERT INTO deliveries (subscription, frame, label, confidence, exit, matched, unfamiliar)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                (taker, key, seen.label, seen.confidence, seen.exit, match.matched, seen.unfamiliar),
            )

    def _trim(self, subscription: Subscription, keep: int, stored: Stored) -> None:
        dropped = self._execute(
            "DELETE FROM deliveries WHERE subscription = ?1 AND frame IN ("
            "   SELECT frame FROM deliveries WHERE subscription = ?1 ORDER BY frame"
            "   LIMIT (SELECT max(0, backlog - ?2) * NOT firm FROM subscriptions WHERE key = ?1))",
            (subscription.key, keep),
        ).rowcount
        stored.skipped += [(subscription.key, "oldest")] * dropped

    def _drop_oldest(self, stored: Stored) -> None:
        """Drop a frame that no firm subscription waits for. A refusal rolls back those dropped before it."""
        keys = self._execute(
            "DELETE FROM deliveries WHERE frame = (SELECT min(key) FROM frames WHERE firm = 0)"
            " RETURNING subscription"
        ).fetchall()
        if not keys:
            raise disk_is_full()
        stored.skipped += [(key, "oldest") for (key,) in keys]

    def _earlier_receipt(self, frame_id: str) -> list[str] | None:
        # The second part finds the frame or a copy of it in a backlog that is longer than the memory of keys.
        row = self._execute(
            "SELECT forwarded_to FROM keyed_frames WHERE id = ?1"
            " UNION ALL SELECT '[]' FROM frames WHERE id BETWEEN ?1 AND ?1 || '.'",
            (frame_id,),
        ).fetchone()
        return None if row is None else list(json.loads(row[0]))

    def _remember(self, frame_id: str, forwarded_to: list[str]) -> None:
        number = self._execute(
            "INSERT INTO keyed_frames (id, forwarded_to) VALUES (?, ?)", (frame_id, json.dumps(forwarded_to))
        ).lastrowid
        self._execute("DELETE FROM keyed_frames WHERE number <= ? - ?", (number, KEYS_REMEMBERED))
