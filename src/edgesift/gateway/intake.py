"""A frame's way from its source to the outbox, with the frames around it and the states that it changes."""

import asyncio
import itertools
import math
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from weakref import WeakValueDictionary

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.classify import Arrival, Classified, classify_frame
from edgesift.gateway.pipeline.context import Held
from edgesift.gateway.pipeline.copies import add_copies, lacks_copies
from edgesift.gateway.pipeline.decoding import read_header
from edgesift.gateway.pipeline.history import History
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin
from edgesift.gateway.pipeline.matching import Decision
from edgesift.gateway.pipeline.types import Match
from edgesift.gateway.served_models import ServedModels
from edgesift.gateway.stats import SourceStats, Stats
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import Outbox, Stored
from edgesift.gateway.subscriptions import Subscriptions
from edgesift.gateway.util.thread_pool import Workers, run_inline

INLINE_BYTES, INLINE_PIXELS, INLINE_MODEL_US = 16_384, 96 * 96, 500
"""Within all three, a frame costs less on the event loop than threads would lose to the GIL."""
_NOT_STORED = Stored()


class Intake:
    def __init__(
        self,
        models: ServedModels,
        subscriptions: Subscriptions,
        outbox: Outbox,
        committer: Committer,
        workers: Workers,
        stats: Stats,
    ) -> None:
        self._models, self._outbox, self._committer, self._workers = models, outbox, committer, workers
        self._stats, self._wake = stats, subscriptions.wake
        self._states, self._context = subscriptions.states, subscriptions.context
        # A random prefix keeps ids apart without a write, even if the state is wiped or restored.
        prefix = secrets.token_hex(8)
        self._ids = (f"{prefix}-{number:010}" for number in itertools.count(1))
        self._history = History()
        self._change_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._expiry: asyncio.TimerHandle | None = None

    async def accept(self, image: bytes | LazyFrame, source: SourceStats, origin: Origin) -> Receipt:
        """Classify a frame. If anyone wants it, it is on the disk when this returns."""
        started, lazy = time.perf_counter(), image if isinstance(image, LazyFrame) else None
        try:
            frame, pixels, decision = await self._classify(image, source, origin)
        except BaseException:
            if lazy:
                lazy.release()
            raise
        held = Held(frame, lazy)
        try:
            self._history.observe(frame, decision.matches)
            if decision.readings:
                stored = await self._store_with_changes(held, decision, source)
            else:
                stored = await self._store(held, decision.matches) if decision.matches else _NOT_STORED
            if decision.held_back:
                stored = stored.joined(
                    Stored(skipped=[(each.key, "held_back") for each in decision.held_back])
                )
            if decision.nearby:
                stored = await self._store_context(held, decision, stored)
            self._stats.count(source, frame, stored)
            held.on_done = partial(self._stats.count_saved, source)
        except EdgesiftError:
            self._states.retract(frame, decision.readings)
            raise
        finally:
            held.release()
        seen = decision.deepest
        source.drift.observe(frame.source, seen.unfamiliar or decision.is_unfamiliar_to_another)
        self._stats.recent.add(frame, seen, pixels, stored)
        self._stats.seconds.observe(time.perf_counter() - started)
        return Receipt(
            id=frame.id,
            label=seen.label,
            confidence=seen.confidence,
            exit=seen.exit,
            unfamiliar=seen.unfamiliar,
            forwarded_to=stored.forwarded_to,
            missed_by=stored.missed_by,
        )

    def close(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._context.expire(math.inf)

    async def _classify(self, image: bytes | LazyFrame, source: SourceStats, origin: Origin) -> Classified:
        name = origin.name or source.name
        plan, header, is_small = self._models.plan(name, source.name), None, False
        if isinstance(image, LazyFrame):
            # A reload may have come since its source asked which inputs to make.
            if not (is_small := all(each in image.inputs for each in plan.preprocessings)):
                image = await image.jpeg()
        elif len(image) <= INLINE_BYTES:
            header = read_header(image)
            is_small = header.width * header.height <= INLINE_PIXELS
        run = run_inline if is_small and plan.model_us <= INLINE_MODEL_US else self._workers.run
        return await run(
            partial(classify_frame, plan, Arrival(image, origin, name, next(self._ids), time.time(), header))
        )

    async def _store(self, held: Held, matches: Sequence[Match]) -> Stored:
        frame = held.frame
        if held.lazy and not frame.data:
            try:
                frame.data = await held.jpeg()
            except EdgesiftError:
                self._stats.count_stored(frame, _skipped(matches, "lost"))
                raise
        if lacks_copies(frame, matches):
            await self._workers.run(partial(add_copies, frame, matches))
        stored = await self._committer.run(
            self._outbox.store, frame, matches, is_short=len(frame.data) <= MIB
        )
        for match in stored.queued:
            self._wake(match.subscription.key)
        return stored

    async def _store_with_changes(self, held: Held, decision: Decision, source: SourceStats) -> Stored:
        frame, is_camera, stored = held.frame, source.kind == "camera", _NOT_STORED
        changes = [
            reading
            for reading in decision.readings
            if self._states.observe(frame, reading, source.name, is_camera, time.monotonic())
        ]
        if not changes:
            return await self._store(held, decision.matches) if decision.matches else stored
        try:
            # Changes are stored in the order seen, though one's picture may take longer to make.
            async with self._change_locks.setdefault(frame.source, asyncio.Lock()):
                stored = await self._store(held, decision.matches + changes)
        finally:
            for change in changes:
                is_stored = change.subscription.name in stored.forwarded_to
                self._states.settle(frame, change, is_stored, is_camera, time.monotonic())
        return stored

    async def _store_context(self, held: Held, decision: Decision, stored: Stored) -> Stored:
        """Only a frame that a subscription got brings others, so a quiet time spares whole visits."""
        frame, context, got = held.frame, self._context, stored.forwarded_to
        queued = {match.subscription.key for match in stored.queued}
        takers = [
            each
            for each in (match.subscription for match in decision.matches if match.matched)
            if each.rule.context_seconds and each.name in got
            # One that is sent again may have gone as context, and must then bring no more than it did.
            if each.key in queued or not context.is_near_wanted(each, frame)
        ]
        due: list[Match] = []
        later: list[Match] = []
        for match in decision.nearby:
            if match.subscription.name not in got + stored.missed_by:
                (due if context.is_near_wanted(match.subscription, frame) else later).append(match)
        if later:
            context.keep(held, later, time.monotonic())
            self._expire_soon()
        with ExitStack() as stack:
            earlier = context.around(frame, takers) if takers else []
            for other, _ in earlier:
                stack.callback(other.release)
            for other, matches in earlier:
                more = await self._store_or_count(other, matches)
                self._stats.count_stored(other.frame, more)
                self._stats.recent.amend(other.frame, more)
        if not due:
            return stored
        # Once the frame is stored for anyone, a refusal would only make its sender double it.
        return stored.joined(await (self._store_or_count if stored.queued else self._store)(held, due))

    async def _store_or_count(self, held: Held, matches: Sequence[Match]) -> Stored:
        try:
            return await self._store(held, matches)
        except EdgesiftError:
            # Without a picture, it has been counted as lost.
            return _skipped(matches, "full") if held.frame.data else _NOT_STORED

    def _expire_soon(self) -> None:
        def expire() -> None:
            self._expiry = None
            self._context.expire(time.monotonic())
            self._expire_soon()

        if not (self._expiry or self._context.is_empty):
            self._expiry = asyncio.get_running_loop().call_later(1, expire)


def _skipped(matches: Sequence[Match], reason: str) -> Stored:
    return Stored(skipped=[(match.subscription.key, reason) for match in matches])
