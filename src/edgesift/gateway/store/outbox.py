"""Frames that wait for their subscribers. Every method runs as a job of the committer, in its transaction."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from edgesift.gateway.api.limits import MIB
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.pipeline.types import Frame, Match, Subscription, frame_name
from edgesift.gateway.store.damage import Damage, DamagedFrameError, DamageError, is_sound
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.keys import Earlier, Keys
from edgesift.gateway.store.schema import DELIVERIES, delivery_of
from edgesift.gateway.store.shares import Claim, Dropped, Shares, sizes_of
from edgesift.gateway.store.tables import StateTable
from edgesift.gateway.store.throttle import Throttle
from edgesift.gateway.store.transfers import Transfers

PIECE_BYTES = MIB // 8
"""Frames are stored and served in pieces, so a slow download holds a piece in memory, not a whole photo."""


@dataclass(slots=True)
class Stored:
    forwarded_to: list[str] = field(default_factory=list)
    missed_by: list[str] = field(default_factory=list)
    queued: list[Match] = field(default_factory=list)
    """For those of `forwarded_to` that got it now, and not when it came before."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the frame and the copies that they got, by id."""
    skipped: Dropped = field(default_factory=list)
    """This frame, or old ones that made way."""

    def joined(self, more: "Stored") -> "Stored":
        """With what became of the same frame later. What a limit skipped may have gone as context."""
        taken = {match.subscription.key for match in more.queued}
        return Stored(
            sorted({*self.forwarded_to, *more.forwarded_to}),
            self.missed_by + more.missed_by,
            self.queued + more.queued,
            self.sizes | more.sizes,
            [each for each in self.skipped if each[0] not in taken] + more.skipped,
        )


class Backlog(NamedTuple):
    frames: int = 0
    size: int = 0
    set_aside: int = 0
    problems: Sequence[str] = ()


class Outbox:
    def __init__(self, database: Database, quota: int | None) -> None:
        self.transfers = Transfers()
        self.shares = Shares(database, quota, self.transfers)
        self._execute = database.execute
        self._throttle, self._keys = Throttle(database), Keys(database)
        self.states = StateTable(database)

    def store(self, frame: Frame, matches: Sequence[Match]) -> Stored:
        """Queue a frame for those who want it, still exist, do not skip it and have room."""
        stored = Stored()
        earlier = self._keys.earlier(frame.id) if frame.is_keyed else Earlier([], [])
        claims, settled = [], set(earlier.settled)
        for match in matches:
            claim = Claim(match, *frame.as_wanted_by(match))
            # A frame that a limit has skipped can still be context.
            is_settled = (
                match.subscription.name in earlier.forwarded_to if match.is_context else claim.key in settled
            )
            if is_settled or not self._exists(claim.key):
                continue
            if reason := self._throttle.reason_to_skip(frame, match, len(claim.data)):
                stored.skipped.append((claim.key, reason))
                # A frame that was over the cap on bytes is still wanted in another hour.
                settled |= set() if reason == "bytes" else {claim.key}
            else:
                claims.append(claim)
        admitted = self.shares.admit(claims, stored.skipped) if claims else []
        for claim in admitted:
            self._throttle.record(frame, claim.match, len(claim.data))
            self._queue(frame, claim)
            stored.queued.append(claim.match)
        settled |= (taken := {claim.key for claim in admitted})
        for claim in claims:
            if claim.key not in taken:
                stored.skipped.append((claim.key, "full"))
                stored.missed_by.append(claim.match.subscription.name)
        stored.sizes = sizes_of(admitted)
        stored.forwarded_to = sorted(
            {*earlier.forwarded_to, *(each.subscription.name for each in stored.queued)}
        )
        if frame.is_keyed and (taken or len(settled) > len(earlier.settled)):
            self._keys.remember(frame.id, Earlier(stored.forwarded_to, sorted(settled)))
        for match in matches:
            if match.state and match.subscription.name in stored.forwarded_to:
                self.states.put(match.subscription.key, frame.source, match.state)
        return stored

    def oldest(self, subscription: Subscription, limit: int, with_set_aside: bool = True) -> list[Delivery]:
        which = "" if with_set_aside else "AND refusal IS NULL"
        query = f"{DELIVERIES} WHERE subscription = ? {which} ORDER BY frame LIMIT ?"
        rows = self._execute(query, (subscription.key, limit)).fetchall()
        # SQLite does not notice every damaged page: a search may just find nothing.
        key = subscription.key
        if not (self._is_indexed(key, rows[0][2]) if rows else self._is_empty(key, with_set_aside)):
            raise DamageError("some waiting frames are missing")
        try:
            return [delivery_of(row) for row in rows]
        except ValidationError:
            raise DamageError("a frame's record cannot be read") from None

    def piece(self, frame_id: str, start: int, owner: str | None) -> tuple[bytes, int] | None:
        """The piece of a frame that begins at byte `start`, and the size of the whole.

        With an `owner`, only of a frame that waits for one of that owner's subscriptions.
        """
        row = self._execute(
            "SELECT data, checksum, size FROM frames LEFT JOIN pieces ON frame = frames.key AND start = ?2"
            " WHERE id = ?1 AND (?3 IS NULL OR EXISTS ("
            "   SELECT 1 FROM deliveries CROSS JOIN subscriptions ON subscriptions.key = subscription"
            "   WHERE deliveries.frame = frames.key AND owner = ?3))",
            (frame_id, start, owner),
        ).fetchone()
        if not row:
            return None
        data, checksum, size = row
        if not is_sound(data, checksum):
            raise DamagedFrameError(frame_id)
        if not isinstance(size, int) or len(data) != min(PIECE_BYTES, size - start):
            raise DamageError("a frame's size is wrong")
        return data, size

    def discard(self, frame_id: str) -> Damage | None:
        """Give up a damaged frame. Its sender may send it again."""
        row = self._execute(
            "SELECT key, source, original_path FROM frames WHERE id = ?", (frame_id,)
        ).fetchone()
        if not row:
            return None
        key, source, path = row
        keys = self._execute(
            "DELETE FROM deliveries WHERE frame = ? RETURNING subscription", (key,)
        ).fetchall()
        for (each,) in keys:
            self._keys.unsettle(frame_id, each)
        description = f"frame {frame_name(frame_id, path)} of {source!r} was damaged on the disk, and is lost"
        return Damage(description, Counter(each for (each,) in keys))

    def acknowledge(self, subscription: Subscription, ids: Sequence[str]) -> int:
        count = self._execute(
            "DELETE FROM deliveries WHERE subscription = ?"
            " AND frame IN (SELECT key FROM frames WHERE id IN (SELECT value FROM json_each(?)))",
            (subscription.key, json.dumps(ids)),
        ).rowcount
        self.shares.review()
        return count

    def set_aside(self, subscription: Subscription, frame_id: str, refusal: str) -> None:
        """It still waits, and can be pulled, but is not pushed."""
        self._execute(
            "UPDATE deliveries SET refusal = ?"
            " WHERE subscription = ? AND frame = (SELECT key FROM frames WHERE id = ?)",
            (refusal, subscription.key, frame_id),
        )

    def put_back(self, subscription: Subscription) -> int:
        query = "UPDATE deliveries SET refusal = NULL WHERE subscription = ? AND refusal > ''"
        return self._execute(query, (subscription.key,)).rowcount

    def backlogs(self) -> dict[int, Backlog]:
        self.shares.review()
        backlogs = {}
        for key, frames, size in self._execute("SELECT key, backlog, held FROM subscriptions").fetchall():
            set_aside, problems = self._set_aside_of(key)
            if shortage := self.shares.shortages.get(key):
                problems.append(str(shortage.problem))
            backlogs[key] = Backlog(frames, size, set_aside, problems)
        return backlogs

    def _set_aside_of(self, key: int) -> tuple[int, list[str]]:
        count, frame, refusal = self._execute(
            "SELECT count(*), min(frame), refusal FROM deliveries WHERE subscription = ? AND refusal > ''",
            (key,),
        ).fetchone()
        rows = self._execute("SELECT id, original_path FROM frames WHERE key = ?", (frame,))
        return count, [f"{count} set aside, first {frame_name(*row)}: {refusal}" for row in rows]

    def _exists(self, key: int) -> bool:
        return bool(self._execute("SELECT 1 FROM subscriptions WHERE key = ?", (key,)).fetchone())

    def _is_indexed(self, key: int, frame_id: str) -> bool:
        """Or it could be listed for ever, and never fetched or acknowledged."""
        query = (
            "SELECT 1 FROM frames JOIN deliveries INDEXED BY deliveries_of_frame ON frame = key"
            " WHERE id = ? AND subscription = ?"
        )
        return bool(self._execute(query, (frame_id, key)).fetchone())

    def _is_empty(self, key: int, with_set_aside: bool) -> bool:
        """By its count of frames."""
        (count,) = self._execute("SELECT total(backlog) FROM subscriptions WHERE key = ?", (key,)).fetchone()
        return not count or (not with_set_aside and count == self._set_aside_of(key)[0])

    def _queue(self, frame: Frame, claim: Claim) -> None:
        """The bytes are stored for the first who wants them."""
        match, seen = claim.match, claim.match.prediction
        row = self._execute("SELECT key FROM frames WHERE id = ?", (claim.frame_id,)).fetchone()
        key = row[0] if row else self._insert(frame, claim.frame_id, claim.data)
        self._execute(
            "INSERT INTO deliveries"
            " (subscription, frame, label, confidence, exit, matched, unfamiliar, details)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (
                claim.key,
                key,
                seen.label,
                seen.confidence,
                seen.exit,
                match.matched,
                seen.unfamiliar,
                _details(claim),
            ),
        )

    def _insert(self, frame: Frame, frame_id: str, data: bytes) -> int | None:
        key = self._execute(
            "INSERT INTO frames (id, source, original_path, received, captured, size, reduced, firm)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, 0)",
            (
                frame_id,
                frame.source,
                frame.path,
                frame.received,
                frame.captured,
                len(data),
                frame_id != frame.id,
            ),
        ).lastrowid
        for start in range(0, len(data), PIECE_BYTES):
            piece = memoryview(data)[start : start + PIECE_BYTES]
            self._execute(
                "INSERT INTO pieces (frame, start, data, checksum) VALUES (?, ?, ?, ?)",
                (key, start, piece, zlib.crc32(piece)),
            )
        return key


def _details(claim: Claim) -> str | None:
    match, rule = claim.match, claim.match.subscription.rule
    details = {
        "model": rule.model,
        "audit_rate": match.reason == "audit" and rule.audit,
        "context": match.is_context,
        "state": match.state,
        "crop": claim.crop,
    }
    given = {name: value for name, value in details.items() if value}
    return json.dumps(given) if given else None
