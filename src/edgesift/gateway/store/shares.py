"""Sharing the outbox, so that a subscription which nobody collects stops no other.

Each may hold an equal part, and more while the outbox is at most half full.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.pipeline.types import Match
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.disk import Space, space_of
from edgesift.gateway.store.keys import Keys
from edgesift.gateway.store.transfers import Transfers
from edgesift.gateway.util.logs import ProblemState
from edgesift.preprocessing import Box

Dropped: TypeAlias = list[tuple[int, str]]
"""A subscription's key and a reason, for each frame."""

_NOT_PINNED = "NOT IN (SELECT key FROM frames WHERE id IN (SELECT value FROM json_each(?)))"


class Claim(NamedTuple):
    """A frame, or the copy of it, that one subscription wants."""

    match: Match
    frame_id: str
    data: bytes
    crop: Box | None

    @property
    def key(self) -> int:
        return self.match.subscription.key


class _Usage(NamedTuple):
    name: str
    held: int
    is_firm: bool
    """It has no `keep_newest`, so its frames are not evicted by age."""


@dataclass
class _Shortage(ProblemState):
    name: str
    size: int
    is_refused: bool = False


class _Allocation:
    """Each subscription's usage and share, at one moment."""

    def __init__(self, database: Database, space: Space) -> None:
        rows = database.execute("SELECT key, name, held, firm FROM subscriptions")
        self.usage = {key: _Usage(*rest) for key, *rest in rows}
        self.space, self.share = space, space.capacity // max(1, len(self.usage))
        self._firm_bytes = min(space.used, sum(each.held for each in self.usage.values() if each.is_firm))

    def has_room(self, key: int, size: int) -> bool:
        """A subscription with `keep_newest` needs no share, since its frames can be evicted."""
        _, held, is_firm = self.usage[key]
        is_half_empty = self._firm_bytes + size <= self.space.capacity // 2
        return size <= self.space.capacity and (
            not (is_firm and held) or held + size <= self.share or is_half_empty
        )

    def can_never_take(self, claim: Claim) -> bool:
        """For a claim without room: waiting for its subscriber would not help."""
        most = self.space.capacity if self.usage[claim.key].held else self.share
        return self.space.is_quota and len(claim.data) > most

    def largest(self) -> tuple[int, _Usage]:
        return max(self.usage.items(), key=lambda item: (item[1].is_firm, item[1].held))

    def limit(self) -> str:
        return f"outbox_megabytes = {self.space.capacity / 1e6:g}" if self.space.is_quota else "the disk"

    def refusal(self) -> str:
        what = (
            f"the outbox is full, at {self.limit()}" if self.space.is_quota else "the gateway's disk is full"
        )
        name, held, _ = self.largest()[1]
        if not held:
            return f"{what}: free some space"
        holds = f"the subscription {name!r} holds {held / 1e6:,.1f} MB"
        return f"{what}, and {holds}: collect its frames or delete it"


class Shares:
    def __init__(self, database: Database, quota: int | None, transfers: Transfers) -> None:
        self.health = ProblemState()
        """Set while frames are refused."""
        self.shortages: dict[int, _Shortage] = {}
        """Of the subscriptions that have had no room for a frame, and have little more by now."""
        self._database, self._execute = database, database.execute
        self._quota, self._transfers = quota, transfers

    def admit(self, claims: Sequence[Claim], dropped: Dropped) -> Sequence[Claim]:
        """The claims that there is room for now. The others miss the frame, unless it is refused."""
        for claim in claims:
            if keep := claim.match.subscription.rule.keep_newest:
                dropped += self._trim(claim.key, keep - 1)
        space = self._space()
        if space.used + size_of(claims) <= space.capacity // 2:
            return claims
        allocation = _Allocation(self._database, space)
        fitting = [claim for claim in claims if allocation.has_room(claim.key, len(claim.data))]
        admitted = fitting if fitting and self._evict(fitting, dropped) else []
        if not admitted and all(map(allocation.can_never_take, claims)):
            raise GatewayError(
                f"the frame is larger than a subscription's share of {allocation.limit()}", 413
            )
        is_refused = not admitted and (bool(fitting) or self._may_wait(claims, allocation))
        for claim in claims:
            if not (admitted and allocation.has_room(claim.key, len(claim.data))):
                self._note_shortage(claim.key, len(claim.data), allocation, is_refused)
        if is_refused:
            self.health.report("the outbox", self.health.problem or allocation.refusal())
            raise UnavailableError(allocation.refusal(), 10)
        return admitted

    def review(self) -> None:
        """End the shortages that are over, with a margin that keeps a slow reader from filling the log."""
        if not self.shortages:
            return
        allocation = _Allocation(self._database, self._space())
        for key, shortage in list(self.shortages.items()):
            if key not in allocation.usage:
                del self.shortages[key]
            elif allocation.has_room(
                key, shortage.size + (allocation.share // 10 if allocation.usage[key].held else 0)
            ):
                self.shortages.pop(key).report(f"subscription {shortage.name}", None)
        if not any(shortage.is_refused for shortage in self.shortages.values()):
            self.health.report("the outbox", None)

    def _space(self) -> Space:
        return space_of(self._database.connection, self._database.path, self._quota)

    def _may_wait(self, claims: Sequence[Claim], allocation: _Allocation) -> bool:
        """A refusal holds up the sender, so room must be on its way, or nobody else have any."""
        others = allocation.usage.keys() - {claim.key for claim in claims}
        return any(self._transfers.is_collecting(claim.key) for claim in claims) or not any(
            allocation.has_room(key, size_of(claims)) for key in others
        )

    def _note_shortage(self, key: int, size: int, allocation: _Allocation, is_refused: bool) -> None:
        name = allocation.usage[key].name
        shortage = self.shortages.setdefault(key, _Shortage(name, size))
        shortage.is_refused = is_refused
        outcome = "new frames are refused" if is_refused else "it misses new frames"
        problem = (
            f"its share of {allocation.limit()} is full, so {outcome}: collect those that wait, or delete it"
        )
        shortage.report(f"subscription {name}", problem)

    def _evict(self, claims: Sequence[Claim], dropped: Dropped) -> bool:
        """If that cannot be done, the refusal which follows rolls back what was dropped."""
        while (space := self._space()).used + size_of(claims) > space.capacity:
            if not (more := self._drop_oldest() or self._drop_beyond_share(space)):
                return False
            dropped += more
        return True

    def _trim(self, key: int, keep: int) -> Dropped:
        count = self._execute(
            "DELETE FROM deliveries WHERE subscription = ?1 AND frame IN ("
            "   SELECT frame FROM deliveries WHERE subscription = ?1 ORDER BY frame"
            "   LIMIT (SELECT max(0, backlog - ?2) * NOT firm FROM subscriptions WHERE key = ?1)"
            f") AND frame {_NOT_PINNED}",
            (key, keep, self._transfers.pinned(key)),
        ).rowcount
        return [(key, "oldest")] * count

    def _drop_oldest(self) -> Dropped:
        """Of the frames that no firm subscription waits for."""
        keys = self._execute(
            "DELETE FROM deliveries WHERE frame = ("
            f"  SELECT key FROM frames WHERE firm = 0 AND key {_NOT_PINNED} ORDER BY key LIMIT 1"
            ") RETURNING subscription",
            (self._transfers.pinned(),),
        )
        return [(key, "oldest") for (key,) in keys]

    def _drop_beyond_share(self, space: Space) -> Dropped:
        """The newest frame of whoever holds more than its share, as when it had the outbox to itself."""
        allocation = _Allocation(self._database, space)
        key, usage = allocation.largest()
        newest = self._execute(
            "SELECT frame, id, size FROM deliveries JOIN frames ON key = frame"
            f" WHERE subscription = ? AND frame {_NOT_PINNED} ORDER BY frame DESC LIMIT 1",
            (key, self._transfers.pinned(key)),
        ).fetchone()
        if usage.held <= allocation.share or not newest:
            return []
        frame, frame_id, size = newest
        self._execute("DELETE FROM deliveries WHERE (subscription, frame) = (?, ?)", (key, frame))
        Keys(self._database).unsettle(frame_id, key)
        self._note_shortage(key, size, allocation, is_refused=False)
        return [(key, "full")]


def size_of(claims: Sequence[Claim]) -> int:
    return sum(sizes_of(claims).values())


def sizes_of(claims: Sequence[Claim]) -> dict[str, int]:
    return {claim.frame_id: len(claim.data) for claim in claims}
