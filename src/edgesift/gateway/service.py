"""The application service: the gateway without its protocols. Use it from one event loop."""

import asyncio
from collections.abc import Sequence

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import Delivery, Principal
from edgesift.gateway.intake import Intake
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.served_models import ServedModels
from edgesift.gateway.stats import Stats
from edgesift.gateway.store.damage import DamagedFrameError
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import Outbox
from edgesift.gateway.store.tables import SubscriptionTable, TokenTable
from edgesift.gateway.subscriptions import Subscriptions
from edgesift.gateway.tokens import Tokens
from edgesift.gateway.util.thread_pool import Workers


class Gateway:
    def __init__(
        self,
        models: ServedModels,
        stats: Stats,
        database: Database,
        committer: Committer,
        workers: Workers,
        local_token: str,
        quota: int | None,
    ) -> None:
        outbox = Outbox(database, quota)
        self.transfers, self.stats, self.models = outbox.transfers, stats, models
        self.tokens = Tokens(TokenTable(database), committer, local_token)
        self.subscriptions = Subscriptions(models, SubscriptionTable(database), outbox, committer, stats)
        self._intake = Intake(models, self.subscriptions, outbox, committer, workers, stats)
        self.accept, self.close = self._intake.accept, self._intake.close
        self._outbox, self._committer = outbox, committer
        self._stopping = False
        self._database = database
        database.after_repair += self.subscriptions.store_again, self.tokens.store_again
        committer.on_damage = self._count_damage
        self._count_damage()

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
