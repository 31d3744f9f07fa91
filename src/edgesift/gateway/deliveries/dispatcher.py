"""A task for each subscription that is pushed, so that none waits for another."""

import asyncio

from edgesift.gateway.api.limits import MAX_FRAME_BYTES
from edgesift.gateway.deliveries.worker import Worker
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.service import Gateway
from edgesift.gateway.util.byte_semaphore import ByteSemaphore


class Dispatcher:
    """Its tasks run from now until `aclose`."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._memory = ByteSemaphore(MAX_FRAME_BYTES)
        self._running: dict[int, tuple[Subscription, asyncio.Task[None]]] = {}
        self._unfinished: set[asyncio.Task[None]] = set()
        gateway.subscriptions.on_change = self._reconcile
        self._reconcile()

    async def aclose(self) -> None:
        self._gateway.subscriptions.on_change = lambda: None
        for _, task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._unfinished, return_exceptions=True)

    def _reconcile(self) -> None:
        wanted = {each.key: each for each in self._gateway.models.active}
        for key, (served, task) in list(self._running.items()):
            if key not in wanted or _needs_another_worker(served, wanted[key]):
                task.cancel()
                del self._running[key]
        for key, subscription in wanted.items():
            if subscription.deliver and key not in self._running:
                worker = Worker(self._gateway, subscription, subscription.deliver, self._memory)
                task = asyncio.create_task(worker.run())
                self._running[key] = subscription, task
                self._unfinished.add(task)
                task.add_done_callback(self._unfinished.discard)


def _needs_another_worker(old: Subscription, new: Subscription) -> bool:
    return old.deliver != new.deliver or (old.rule != new.rule and bool(old.rule.state or new.rule.state))
