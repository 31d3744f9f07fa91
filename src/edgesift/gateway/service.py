"""The gateway without its protocols: frames in, frames out. Use it from one event loop."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.api.schemas import Delivery, Holder, Receipt
from edgesift.gateway.pipeline.classify import is_quick, judge
from edgesift.gateway.pipeline.history import History
from edgesift.gateway.pipeline.types import Frame, Picture, Subscription
from edgesift.gateway.settings import Settings
from edgesift.gateway.sources.base import Origin, Region
from edgesift.gateway.state_dir import DATABASE, ensure_token
from edgesift.gateway.stats import Activity, SourceActivity
from edgesift.gateway.store.damage import DamagedFrameError
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import Outbox, Stored
from edgesift.gateway.store.subscriptions import Registry
from edgesift.gateway.subscriptions import Subscriptions
from edgesift.gateway.tokens import Tokens
from edgesift.gateway.util.thread_pool import Workers, run_here
from edgesift.runtime import Classifier

MAX_WORKERS = 8
_NOT_STORED = Stored()


class Gateway:
    def __init__(
        self,
        classifier: Classifier,
        settings: Settings,
        database: Database,
        committer: Committer,
        workers: Workers,
    ) -> None:
        quota = max(1, round(settings.outbox_megabytes * 10**6)) if settings.outbox_megabytes else None
        outbox, registry = Outbox(database, quota), Registry(database)
        self.transfers = outbox.transfers
        self.activity = Activity()
        self.tokens = Tokens(registry, committer, ensure_token(settings.state))
        self.subscriptions = Subscriptions(classifier, registry, outbox, committer, self.activity)
        self._regions: dict[str, Region | None] = {source.name: source.region for source in settings.sources}
        self._outbox, self._committer, self._workers = outbox, committer, workers
        # A random prefix keeps ids apart without a write, even if the state is wiped or restored.
        prefix = secrets.token_hex(8)
        self._ids = (f"{prefix}-{number:010}" for number in itertools.count(1))
        self._history = History()
        self._stopping = False
        self._database = database
        database.after_repair, committer.on_damage = self._store_again, self._count_damage
        self._count_damage()

    async def accept(self, image: bytes | Picture, source: SourceActivity, origin: Origin) -> Receipt:
        """Classify a frame. If anyone wants it, it is on the disk when this returns."""
        started, now = time.perf_counter(), time.time()
        name = origin.name or source.name
        frame = Frame(next(self._ids), name, now, now, path=origin.path)
        region = self._regions.get(name) or self._regions.get(source.name)
        job = partial(judge, self.subscriptions.router, frame, image, region, origin)
        run = run_here if is_quick(image, self.subscriptions.planner) else self._workers.run
        pixels, decision = await run(job)
        self._history.observe(frame, decision.matches)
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
            missed_by=stored.missed_by,
        )
        source.familiarity.observe(name, seen.unfamiliar)
        self.activity.count(source, frame, stored)
        self.activity.recent.append((name, frame.captured, receipt, pixels))
        self.activity.seconds.observe(time.perf_counter() - started)
        return receipt

    async def waiting(
        self, name: str, caller: Holder, limit: int, wait: float, with_set_aside: bool = True
    ) -> list[Delivery]:
        """The oldest frames not yet acknowledged. With none, wait up to `wait` seconds for one."""
        deadline = asyncio.get_running_loop().time() + wait
        while True:
            subscription = self.subscriptions.find(name, caller)
            # Taken before the query, so that a frame stored in between is not slept through.
            news = self.subscriptions.news(subscription)
            frames = await self._committer.run(self._outbox.oldest, subscription, limit, with_set_aside)
            if not frames:
                self.transfers.emptied(subscription.key)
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
        try:
            if found := await self._committer.run(self._outbox.piece, frame_id, start, owner):
                return found
        except DamagedFrameError:
            if damage := await self._committer.run(self._outbox.discard, frame_id):
                self.activity.count_damage(damage)
                raise GatewayError(damage.description, 404) from None
        raise GatewayError(f"no frame {frame_id[:80]!r} is waiting for you", 404)

    async def acknowledge(self, subscription: Subscription, ids: Sequence[str]) -> int:
        """How many of these frames were waiting. Other ids are ignored, so a retry is harmless."""
        count = await self._committer.run(self._outbox.acknowledge, subscription, ids, is_short=False)
        if count:
            self.transfers.acknowledged(subscription.key)
        self._committer.shrink_soon()
        return count

    async def set_aside(self, subscription: Subscription, frame_id: str, refusal: str) -> None:
        await self._committer.run(self._outbox.set_aside, subscription, frame_id, refusal)

    async def put_back(self, subscription: Subscription) -> int:
        """How many frames had been set aside."""
        return await self._committer.run(self._outbox.put_back, subscription, is_short=False)

    async def health(self) -> tuple[str, str | None]:
        """One word for anyone, and why frames are refused if they are."""
        shares = self._outbox.shares
        if shares.shortages and not self._committer.trouble.problem:
            await self._committer.run(shares.review)
        if problem := self._committer.trouble.problem:
            return "failing", problem
        if problem := shares.trouble.problem:
            return "full", problem
        return "degraded" if shares.shortages else "ok", None

    def end_waits(self) -> None:
        self._stopping = True
        self.subscriptions.wake()

    def _store_again(self) -> None:
        self.subscriptions.store_again()
        self.tokens.store_again()

    def _count_damage(self) -> None:
        while self._database.damage:
            self.activity.count_damage(self._database.damage.pop(0))


@asynccontextmanager
async def open_gateway(classifier: Classifier, settings: Settings) -> AsyncIterator[Gateway]:
    # At least two, so that one large photo does not hold up every other frame.
    threads = min(max(classifier.threads, 2), MAX_WORKERS)
    with (
        closing(Database(settings.state.absolute() / DATABASE)) as database,
        closing(Workers(threads)) as workers,
    ):
        async with aclosing(Committer(database)) as committer:
            gateway = Gateway(classifier, settings, database, committer, workers)
            await gateway.tokens.start()
            await gateway.subscriptions.start(settings.subscriptions)
            yield gateway
