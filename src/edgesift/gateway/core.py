"""The gateway without its protocols: frames in, frames out. Use it from one event loop."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial

from edgesift.gateway.activity import Activity, SourceActivity
from edgesift.gateway.errors import GatewayError
from edgesift.gateway.frames import Frame, Picture, Subscription
from edgesift.gateway.judging import is_quick, judge
from edgesift.gateway.limits import MIB
from edgesift.gateway.messages import Delivery, Holder, Receipt
from edgesift.gateway.ports import Region
from edgesift.gateway.settings import Settings
from edgesift.gateway.state import DATABASE, ensure_token
from edgesift.gateway.store.committer import Committer
from edgesift.gateway.store.disk import Disk
from edgesift.gateway.store.outbox import Outbox, Stored
from edgesift.gateway.store.registry import Registry
from edgesift.gateway.store.schema import connect
from edgesift.gateway.subscriptions import Subscriptions
from edgesift.gateway.tokens import Tokens
from edgesift.gateway.workers import Workers, run_here
from edgesift.runtime import Classifier

MAX_WORKERS = 8
LATEST_TIME = 2e10
"""In the year 2603. Beyond it, readers take a Unix time for milliseconds."""
_NOT_STORED = Stored()


class Gateway:
    def __init__(
        self,
        classifier: Classifier,
        settings: Settings,
        outbox: Outbox,
        registry: Registry,
        committer: Committer,
        workers: Workers,
    ) -> None:
        self.activity = Activity()
        self.tokens = Tokens(registry, committer, ensure_token(settings.state))
        self.subscriptions = Subscriptions(classifier, registry, committer, self.activity)
        self._regions: dict[str, Region | None] = {source.name: source.region for source in settings.sources}
        self._outbox, self._committer, self._workers = outbox, committer, workers
        # A random prefix keeps ids apart without a write, even if the state is wiped or restored.
        prefix = secrets.token_hex(8)
        self._ids = (f"{prefix}-{number:010}" for number in itertools.count(1))
        self._stopping = False

    async def accept(
        self,
        image: bytes | Picture,
        source: SourceActivity,
        captured: float | None = None,
        key: str | None = None,
        name: str | None = None,
    ) -> Receipt:
        """Classify a frame. If anyone wants it, it is on the disk when this returns."""
        started, now = time.perf_counter(), time.time()
        name = name or source.name
        captured = captured if captured is not None and 0 <= captured < LATEST_TIME else now
        frame = Frame(next(self._ids), name, now, captured)
        region = self._regions.get(name) or self._regions.get(source.name)
        job = partial(judge, self.subscriptions.router, frame, image, region, key)
        run = run_here if is_quick(image, self.subscriptions.planner) else self._workers.run
        pixels, decision = await run(job)
        stored = _NOT_STORED
        if decision.matches:
            is_short = len(frame.data) <= MIB
            stored = await self._committer.run(self._outbox.store, frame, decision.matches, is_short=is_short)
            for subscription in stored.queued:
                self.subscriptions.wake(subscription.key)
        seen = decision.deepest
        receipt = Receipt(
            id=frame.id,
            label=seen.label,
            confidence=seen.confidence,
            exit=seen.exit,
            unfamiliar=seen.unfamiliar,
            forwarded_to=stored.forwarded_to,
        )
        source.familiarity.observe(name, seen.unfamiliar)
        self.activity.count(source, frame, stored)
        self.activity.recent.append((name, captured, receipt, pixels))
        self.activity.seconds.observe(time.perf_counter() - started)
        return receipt

    async def waiting(self, name: str, caller: Holder, limit: int, wait: float) -> list[Delivery]:
        """The oldest frames not yet acknowledged. With none, wait up to `wait` seconds for one."""
        deadline = asyncio.get_running_loop().time() + wait
        while True:
            subscription = self.subscriptions.find(name, caller)
            # Taken before the query, so that a frame stored in between is not slept through.
            news = self.subscriptions.news(subscription)
            frames = await self._committer.run(self._outbox.oldest, subscription, limit)
            if frames or not wait or self._stopping:
                return frames
            try:
                async with asyncio.timeout_at(deadline):
                    await news.wait()
            except TimeoutError:
                return []

    async def piece(self, frame_id: str, start: int, caller: Holder) -> tuple[bytes, int]:
        """A frame's next bytes from `start` (0, or where the last piece ended), and its whole size."""
        owner = None if caller.role == "admin" else caller.name
        if found := await self._committer.run(self._outbox.piece, frame_id, start, owner):
            return found
        raise GatewayError(f"no frame {frame_id[:80]!r} is waiting for you", 404)

    async def acknowledge(self, subscription: Subscription, ids: Sequence[str]) -> int:
        """How many of these frames were waiting. Other ids are ignored, so a retry is harmless."""
        count = await self._committer.run(self._outbox.acknowledge, subscription, ids, is_short=False)
        self._committer.shrink_soon()
        return count

    def end_waits(self) -> None:
        self._stopping = True
        self.subscriptions.wake()


@asynccontextmanager
async def open_gateway(classifier: Classifier, settings: Settings) -> AsyncIterator[Gateway]:
    # At least two, so that one large photo does not hold up every other frame.
    threads = min(max(classifier.threads, 2), MAX_WORKERS)
    database = settings.state.absolute() / DATABASE
    quota = round(settings.outbox_megabytes * 10**6) if settings.outbox_megabytes else None
    with closing(connect(database)) as connection, closing(Workers(threads)) as workers:
        outbox = Outbox(connection, Disk(connection, database, quota))
        async with aclosing(Committer(connection)) as committer:
            gateway = Gateway(classifier, settings, outbox, Registry(connection), committer, workers)
            await gateway.subscriptions.start(settings.subscriptions)
            yield gateway
