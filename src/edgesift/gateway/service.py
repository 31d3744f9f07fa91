"""The application service: the gateway without its protocols. Use it from one event loop."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import partial

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.api.schemas import Delivery, Principal, Receipt
from edgesift.gateway.pipeline.classify import Arrival, classify_frame
from edgesift.gateway.pipeline.decoding import read_header
from edgesift.gateway.pipeline.history import History
from edgesift.gateway.pipeline.inputs import Origin, Picture, Region
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.served_model import ServedModel
from edgesift.gateway.stats import SourceStats, Stats
from edgesift.gateway.store.damage import DamagedFrameError
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import Outbox, Stored
from edgesift.gateway.store.tables import SubscriptionTable, TokenTable
from edgesift.gateway.subscriptions import Subscriptions
from edgesift.gateway.tokens import Tokens
from edgesift.gateway.util.thread_pool import Workers, run_inline
from edgesift.runtime import Classifier

INLINE_BYTES, INLINE_PIXELS, INLINE_MODEL_US = 16_384, 96 * 96, 500
"""Within all three, a frame costs less on the event loop than threads would lose to the GIL."""
_NOT_STORED = Stored()


class Gateway:
    def __init__(
        self,
        classifier: Classifier,
        database: Database,
        committer: Committer,
        workers: Workers,
        local_token: str,
        quota: int | None,
        regions: Mapping[str, Region | None],
    ) -> None:
        outbox = Outbox(database, quota)
        self.transfers, self.stats, self.model = outbox.transfers, Stats(), ServedModel(classifier)
        self.tokens = Tokens(TokenTable(database), committer, local_token)
        self.subscriptions = Subscriptions(
            self.model, SubscriptionTable(database), outbox, committer, self.stats
        )
        self._outbox, self._committer, self._workers, self._regions = outbox, committer, workers, regions
        # A random prefix keeps ids apart without a write, even if the state is wiped or restored.
        prefix = secrets.token_hex(8)
        self._ids = (f"{prefix}-{number:010}" for number in itertools.count(1))
        self._history = History()
        self._stopping = False
        self._database = database
        database.after_repair += self.subscriptions.store_again, self.tokens.store_again
        committer.on_damage = self._count_damage
        self._count_damage()

    async def accept(self, image: bytes | Picture, source: SourceStats, origin: Origin) -> Receipt:
        """Classify a frame. If anyone wants it, it is on the disk when this returns."""
        started, name = time.perf_counter(), origin.name or source.name
        header = read_header(image) if isinstance(image, bytes) and len(image) <= INLINE_BYTES else None
        is_small = header and header.width * header.height <= INLINE_PIXELS
        is_quick = is_small and self.model.compiler.exit_us[-1] <= INLINE_MODEL_US
        run = run_inline if is_quick else self._workers.run
        arrival = Arrival(image, origin, name, next(self._ids), time.time(), header)
        region = self._regions.get(name) or self._regions.get(source.name)
        frame, pixels, decision = await run(partial(classify_frame, self.model.matcher, arrival, region))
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
        source.drift.observe(name, seen.unfamiliar)
        self.stats.count(source, frame, stored, decision.held_back)
        self.stats.recent.append((name, frame.captured, receipt, pixels))
        self.stats.seconds.observe(time.perf_counter() - started)
        return receipt

    async def waiting(
        self, name: str, caller: Principal, limit: int, wait: float, with_set_aside: bool = True
    ) -> list[Delivery]:
        """The oldest frames not yet acknowledged. With none, wait up to `wait` seconds for one."""
        deadline = asyncio.get_running_loop().time() + wait
        while True:
            subscription = self.subscriptions.find(name, caller)
            # Taken before the query, so that a frame stored in between is not slept through.
            frame_event = self.subscriptions.frame_event(subscription)
            frames = await self._committer.run(self._outbox.oldest, subscription, limit, with_set_aside)
            if not frames:
                self.transfers.emptied(subscription.key)
            if frames or not wait or self._stopping:
                return frames
            try:
                async with asyncio.timeout_at(deadline):
                    await frame_event.wait()
            except TimeoutError:
                return []

    async def piece(self, frame_id: str, start: int, caller: Principal) -> tuple[bytes, int]:
        """A frame's next bytes from `start` (0, or where the last piece ended), and its whole size."""
        owner = None if caller.role == "admin" else caller.name
        try:
            if found := await self._committer.run(self._outbox.piece, frame_id, start, owner):
                return found
        except DamagedFrameError:
            if damage := await self._committer.run(self._outbox.discard, frame_id):
                self.stats.count_damage(damage)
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
        if shares.shortages and not self._committer.health.problem:
            await self._committer.run(shares.review)
        if problem := self._committer.health.problem:
            return "failing", problem
        if problem := shares.health.problem:
            return "full", problem
        return "degraded" if shares.shortages else "ok", None

    def end_waits(self) -> None:
        self._stopping = True
        self.subscriptions.wake()

    def _count_damage(self) -> None:
        while self._database.damage:
            self.stats.count_damage(self._database.damage.pop(0))
