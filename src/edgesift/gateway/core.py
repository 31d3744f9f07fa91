"""The gateway without its protocols: frames in, subscriptions, frames out. Use it from one event loop."""

import asyncio
import itertools
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.gateway.committer import Committer
from edgesift.gateway.errors import GatewayError
from edgesift.gateway.messages import Delivery, Receipt, Rule, SubscriptionStatus, check_name
from edgesift.gateway.metrics import Metrics
from edgesift.gateway.outbox import Frame, Outbox
from edgesift.gateway.routing import Router, Subscription, fit_to_classes
from edgesift.gateway.schema import connect
from edgesift.gateway.workers import Workers
from edgesift.runtime import Classifier

MAX_WORKERS = 8


class Gateway:
    def __init__(self, router: Router, outbox: Outbox, committer: Committer, workers: Workers) -> None:
        self.metrics = Metrics()
        self._router = router
        self._outbox = outbox
        self._committer = committer
        self._workers = workers
        # A random prefix keeps ids apart without a write, even if the state is wiped or restored.
        prefix = secrets.token_hex(8)
        self._ids = (f"{prefix}-{number:010}" for number in itertools.count(1))
        self._news: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._stopping = False

    async def accept(self, image: bytes, source: str) -> Receipt:
        """Classify a frame. If anyone wants it, it is on the disk when this returns."""
        started = time.perf_counter()
        frame = Frame(next(self._ids), source, time.time(), image)
        decision = await self._workers.run(partial(self._router.decide, image))
        reached = await self._committer.run(self._outbox.store, frame, decision) if decision.wanted_by else []
        for subscription in reached:
            self._wake(subscription.key)
        self.metrics.count(len(image), forwarded=bool(reached), seconds=time.perf_counter() - started)
        return Receipt(
            id=frame.id,
            label=decision.deepest.label,
            confidence=decision.deepest.confidence,
            exit=decision.deepest.exit,
            forwarded_to=sorted(subscription.name for subscription in reached),
        )

    async def subscribe(self, name: str, rule: Rule, replace: bool) -> tuple[SubscriptionStatus, bool]:
        """The subscription, and whether it is new."""
        classifier = self._router.classifier
        rule = fit_to_classes(rule, classifier.classes)
        subscription, is_new = await self._committer.run(
            self._outbox.subscribe, check_name(name), rule, replace
        )
        self._router = Router(classifier, (self._router.subscriptions | {name: subscription}).values())
        return (await self._describe([subscription]))[0], is_new

    async def unsubscribe(self, name: str) -> None:
        gone = self._find(name)
        await self._committer.run(self._outbox.unsubscribe, gone)
        others = [other for other in self._router.subscriptions.values() if other.key != gone.key]
        self._router = Router(self._router.classifier, others)
        self._wake(gone.key)
        await self._committer.shrink()

    async def subscription(self, name: str) -> SubscriptionStatus:
        return (await self._describe([self._find(name)]))[0]

    async def subscriptions(self) -> list[SubscriptionStatus]:
        return await self._describe([self._find(name) for name in sorted(self._router.subscriptions)])

    async def waiting(self, name: str, limit: int, wait: float) -> list[Delivery]:
        """The oldest frames not yet acknowledged. With none, wait up to `wait` seconds for one."""
        deadline = asyncio.get_running_loop().time() + wait
        while True:
            subscription = self._find(name)
            # Taken before the query, so that a frame stored in between is not slept through.
            news = self._news[subscription.key]
            frames = await self._committer.run(self._outbox.oldest, subscription, limit)
            if frames or not wait or self._stopping:
                return frames
            try:
                async with asyncio.timeout_at(deadline):
                    await news.wait()
            except TimeoutError:
                return []

    async def piece(self, frame_id: str, start: int) -> tuple[bytes, int]:
        """A frame's next bytes from `start` (0, or where the last piece ended), and its whole size."""
        if found := await self._committer.run(self._outbox.piece, frame_id, start):
            return found
        raise GatewayError(f"no frame {frame_id[:80]!r} is waiting: nobody wanted it, or all have it", 404)

    async def acknowledge(self, name: str, ids: Sequence[str]) -> int:
        """How many of these frames were waiting. Other ids are ignored, so a retry is harmless."""
        count = await self._committer.run(self._outbox.acknowledge, self._find(name), ids)
        await self._committer.shrink()
        return count

    def end_waits(self) -> None:
        self._stopping = True
        for key in list(self._news):
            self._wake(key)

    def _wake(self, key: int) -> None:
        if news := self._news.pop(key, None):
            news.set()

    def _find(self, name: str) -> Subscription:
        if check_name(name) not in self._router.subscriptions:
            raise GatewayError(f"there is no subscription {name!r}", 404)
        return self._router.subscriptions[name]

    async def _describe(self, subscriptions: list[Subscription]) -> list[SubscriptionStatus]:
        backlogs = await self._committer.run(self._outbox.backlogs)
        return [
            SubscriptionStatus(
                name=subscription.name,
                exit=self._router.exit_of(subscription.rule),
                backlog=backlogs.get(subscription.key, 0),
                **subscription.rule.model_dump(),
            )
            for subscription in subscriptions
        ]


@asynccontextmanager
async def open_gateway(classifier: Classifier, database: Path) -> AsyncIterator[Gateway]:
    # At least two, so that one large photo does not hold up every other frame.
    threads = min(max(classifier.threads, 2), MAX_WORKERS)
    with closing(connect(database)) as connection, closing(Workers(threads)) as workers:
        outbox = Outbox(connection, database)
        router = Router(classifier, [_carried_over(stored, classifier) for stored in outbox.subscriptions()])
        async with aclosing(Committer(connection)) as committer:
            yield Gateway(router, outbox, committer, workers)


def _carried_over(stored: Subscription, classifier: Classifier) -> Subscription:
    try:
        return Subscription(stored.key, stored.name, fit_to_classes(stored.rule, classifier.classes))
    except GatewayError as error:
        raise EdgesiftError(
            f"the stored subscription {stored.name!r} cannot be served: {error}. "
            "Change or delete it under the old model, or choose another --state"
        ) from None
