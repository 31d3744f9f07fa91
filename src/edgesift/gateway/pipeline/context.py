"""Frames that wait in memory, in case a subscription wants one that was captured near them in time."""

import asyncio
import bisect
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache

from edgesift.gateway.api.limits import (
    MAX_CONTEXT_BYTES,
    MAX_CONTEXT_FRAMES,
    SCENES_REMEMBERED,
    WANTED_TIMES_REMEMBERED,
)
from edgesift.gateway.pipeline.inputs import LazyFrame
from edgesift.gateway.pipeline.types import Frame, Match, Subscription

LIVE_GRACE_SECONDS, GRACE_SECONDS = 10, 600
"""How long a frame waits beyond `context_seconds`: a live stream's, and one of a sender, who may be slow."""


@dataclass(slots=True, eq=False)
class Held:
    """A frame in the gateway's hands, with its source's means to make the picture."""

    frame: Frame
    lazy: LazyFrame | None = None
    on_done: Callable[[Frame], None] | None = None
    """Called once nobody can ask for it any more."""
    users: int = 1
    _jpeg: asyncio.Future[bytes] | None = None

    async def jpeg(self) -> bytes:
        assert self.lazy
        self._jpeg = self._jpeg or asyncio.ensure_future(self.lazy.jpeg())
        return await self._jpeg

    def share(self) -> "Held":
        self.users += 1
        return self

    def release(self) -> None:
        self.users -= 1
        if self.lazy and not self.users:
            self.lazy.release()
        if self.on_done and not self.users:
            self.on_done(self.frame)

    @property
    def size(self) -> int:
        kept = self.lazy.size + sum(each.nbytes for each in self.lazy.inputs.values()) if self.lazy else 0
        return kept + len(self.frame.data)


@dataclass(slots=True, eq=False)
class _Waiting:
    held: Held
    matches: dict[int, Match]
    """By the keys of the subscriptions that it waits for."""
    size: int
    needed_until: float
    kept_until: float


class Context:
    """Whoever is given a frame by it releases that frame."""

    def __init__(self, on_overflow: Callable[[Subscription], None]) -> None:
        self.counts: Counter[int] = Counter()
        """How many frames wait for each subscription, by its key."""
        self._on_overflow = on_overflow
        self._waiting: dict[str, OrderedDict[_Waiting, None]] = {}
        self._bytes: Counter[str] = Counter()
        self._all_bytes = self._all_frames = 0
        self._wanted_times: Callable[[int, str], list[float]] = lru_cache(SCENES_REMEMBERED)(lambda *_: [])

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def is_near_wanted(self, subscription: Subscription, frame: Frame) -> bool:
        times, seconds = self._wanted_times(subscription.key, frame.source), _seconds(subscription)
        at = bisect.bisect_left(times, frame.captured - seconds)
        return at < len(times) and times[at] <= frame.captured + seconds

    def around(
        self, wanted: Frame, subscriptions: Collection[Subscription]
    ) -> list[tuple[Held, list[Match]]]:
        """Note that these got a frame. Gives the waiting ones that now go with it, in the order captured."""
        for each in subscriptions:
            _note(self._wanted_times(each.key, wanted.source), wanted.captured, _seconds(each))
        due = []
        for waiting in list(self._waiting.get(wanted.source, ())):
            apart = abs(waiting.held.frame.captured - wanted.captured)
            keys = [
                each.key for each in subscriptions if apart <= _seconds(each) and each.key in waiting.matches
            ]
            if keys:
                self.counts.subtract(keys)
                due.append((waiting.held.share(), [waiting.matches.pop(key) for key in keys]))
                if not waiting.matches:
                    self._remove(waiting)
        return sorted(due, key=lambda each: each[0].frame.captured)

    def keep(self, held: Held, matches: Collection[Match], now: float) -> None:
        source, until = held.frame.source, now + max(_seconds(match.subscription) for match in matches)
        waiting = _Waiting(
            held.share(),
            {match.subscription.key: match for match in matches},
            held.size,
            until + LIVE_GRACE_SECONDS,
            until + (LIVE_GRACE_SECONDS if held.lazy else GRACE_SECONDS),
        )
        self._waiting.setdefault(source, OrderedDict())[waiting] = None
        self._account(waiting, 1)
        while self._all_bytes > MAX_CONTEXT_BYTES or self._all_frames > MAX_CONTEXT_FRAMES:
            self._make_room(now)

    def expire(self, now: float) -> None:
        for queue in list(self._waiting.values()):
            while queue and (oldest := next(iter(queue))).kept_until <= now:
                self._remove(oldest)

    def _make_room(self, now: float) -> None:
        """The source that holds most gives way, so that a busy camera costs no other its frames."""
        if self._all_bytes > MAX_CONTEXT_BYTES:
            source = max(self._waiting, key=self._bytes.__getitem__)
        else:
            source = max(self._waiting, key=lambda name: len(self._waiting[name]))
        oldest = next(iter(self._waiting[source]))
        for match in oldest.matches.values() if now < oldest.needed_until else ():
            self._on_overflow(match.subscription)
        self._remove(oldest)

    def _remove(self, waiting: _Waiting) -> None:
        source = waiting.held.frame.source
        self._account(waiting, -1)
        del self._waiting[source][waiting]
        if not self._waiting[source]:
            del self._waiting[source], self._bytes[source]
        waiting.held.release()

    def _account(self, waiting: _Waiting, sign: int) -> None:
        self._bytes[waiting.held.frame.source] += sign * waiting.size
        self._all_bytes += sign * waiting.size
        self._all_frames += sign
        self.counts.update(dict.fromkeys(waiting.matches, sign))


def _seconds(subscription: Subscription) -> float:
    return subscription.rule.context_seconds or 0


def _note(times: list[float], captured: float, seconds: float) -> None:
    """Add a time to a sorted list. One whose neighbours' spans meet says nothing more, and goes."""
    at = bisect.bisect(times, captured)
    times.insert(at, captured)
    for middle in at + 1, at, at - 1:
        if 0 < middle < len(times) - 1 and times[middle + 1] - times[middle - 1] <= 2 * seconds:
            del times[middle]
    if len(times) > WANTED_TIMES_REMEMBERED:
        del times[0 if captured - times[0] > times[-1] - captured else -1]
