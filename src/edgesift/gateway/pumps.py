"""Pushing each subscription's frames through its courier: in order, at least once, and on its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import NoReturn

from edgesift.errors import EdgesiftError
from edgesift.gateway.activity import report
from edgesift.gateway.backoff import Backoff
from edgesift.gateway.core import Gateway
from edgesift.gateway.deliveries import Destination, make_courier
from edgesift.gateway.frames import Subscription
from edgesift.gateway.limits import MAX_WAIT_SECONDS
from edgesift.gateway.messages import Delivery
from edgesift.gateway.tokens import LOCAL_ADMIN


class Pumps:
    """A task for each subscription that has `deliver`, from now until `aclose`."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: dict[int, tuple[Destination, asyncio.Task[None]]] = {}
        self._unfinished: set[asyncio.Task[None]] = set()
        gateway.subscriptions.on_change = self._follow
        self._follow()

    async def aclose(self) -> None:
        self._gateway.subscriptions.on_change = lambda: None
        for _, task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._unfinished, return_exceptions=True)

    def _follow(self) -> None:
        wanted = {each.key: each for each in self._gateway.subscriptions.active}
        for key, (destination, task) in list(self._running.items()):
            if key not in wanted or wanted[key].deliver != destination:
                task.cancel()
                del self._running[key]
        for key, subscription in wanted.items():
            if subscription.deliver and key not in self._running:
                task = asyncio.create_task(self._pump(subscription, subscription.deliver))
                self._running[key] = subscription.deliver, task
                self._unfinished.add(task)
                task.add_done_callback(self._unfinished.discard)

    async def _pump(self, subscription: Subscription, destination: Destination) -> NoReturn:
        gateway, name, backoff = self._gateway, subscription.name, Backoff()
        activity = gateway.activity.subscriptions[subscription.key]
        last_sent = None
        async with aclosing(make_courier(destination)) as courier:
            while True:
                problem = None
                try:
                    for delivery in await gateway.waiting(name, LOCAL_ADMIN, 1, MAX_WAIT_SECONDS):
                        if delivery.id != last_sent:
                            await courier.send(delivery, name, self._pieces(delivery))
                        # If a full disk refuses the acknowledgement, only that is tried again.
                        last_sent = delivery.id
                        await gateway.acknowledge(subscription, [delivery.id])
                        backoff.reset()
                except EdgesiftError as error:
                    problem = str(error)
                except Exception as error:
                    # Only the type is told, since a library's message may hold a secret address.
                    problem = f"its delivery failed with {type(error).__name__}"
                report(activity, f"subscription {name}", problem)
                if problem:
                    await backoff.wait()

    async def _pieces(self, delivery: Delivery) -> AsyncIterator[bytes]:
        start = 0
        while start < delivery.size:
            piece, _ = await self._gateway.piece(delivery.id, start, LOCAL_ADMIN)
            start += len(piece)
            yield piece
