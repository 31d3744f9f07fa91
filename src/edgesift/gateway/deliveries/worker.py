"""Pushing one subscription's frames: in order and at least once, going on past those that are refused."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import NoReturn

from edgesift.errors import EdgesiftError, ImageError
from edgesift.gateway.api.destinations import Destination
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_WAIT_SECONDS
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.deliveries import make_transport
from edgesift.gateway.deliveries.base import (
    AmbiguousError,
    DeliveryError,
    KeepsStates,
    RefusedError,
    TooLargeError,
)
from edgesift.gateway.pipeline.decoding import copy_within
from edgesift.gateway.pipeline.types import Subscription, frame_name
from edgesift.gateway.service import Gateway
from edgesift.gateway.tokens import LOCAL_ADMIN
from edgesift.gateway.util.backoff import Backoff
from edgesift.gateway.util.byte_semaphore import ByteSemaphore
from edgesift.gateway.util.logs import log

PROBE_EVERY = 10
"""After this many ambiguous failures, a later frame shows whether the far end takes any."""
PROBE_AMONG = 100
STATES_EVERY_SECONDS = 1
"""How soon a broker hears that a source has gone or come back."""
SET_ASIDE_SECONDS = 60, 6 * 3600
"""The first and the longest pause before the frames that were set aside are tried again."""


class Worker:
    def __init__(
        self, gateway: Gateway, subscription: Subscription, destination: Destination, memory: ByteSemaphore
    ) -> None:
        """`memory` bounds the frames that are in memory to be reduced."""
        self._gateway, self._subscription, self._memory = gateway, subscription, memory
        self._is_in_order = bool(subscription.rule.state)
        """An old change that came after a newer one would be a false state."""
        self._transport = make_transport(destination, subscription.name if subscription.rule.state else None)
        self._stats = gateway.stats.subscriptions[subscription.key]
        self._last_sent: str | None = None
        self._failures = 0
        self._proven: str | None = None
        """The symptom of a frame that failed while another got through."""
        self._pauses = Backoff(*SET_ASIDE_SECONDS)
        self._put_back_at = 0.0
        self._reduced = 0

    async def run(self) -> NoReturn:
        backoff = Backoff()
        async with aclosing(self._transport):
            while True:
                problem = None
                try:
                    await self._step()
                    backoff.reset()
                except EdgesiftError as error:
                    problem = str(error)
                except Exception as error:
                    # Only the type is told, since a library's message may hold a secret address.
                    problem = f"its delivery failed with {type(error).__name__}"
                self._report(problem)
                if problem:
                    await backoff.wait()

    async def _step(self) -> None:
        """Deal with the oldest frame, or wait a while for one."""
        if time.monotonic() >= self._put_back_at:
            if not self._is_in_order:
                await self._gateway.put_back(self._subscription)
            self._put_back_at = math.inf
        # Read first: if no frame waits after that, these are no newer than the last that was sent.
        states = self._gateway.subscriptions.states_of(self._subscription) if self._is_in_order else {}
        frames = await self._waiting(1)
        if not frames and self._put_back_at == math.inf:
            self._pauses.reset()
            self._proven = None
        wait = min(MAX_WAIT_SECONDS, self._put_back_at - time.monotonic())
        if not frames:
            if isinstance(self._transport, KeepsStates):
                await self._transport.show(states)
                wait = STATES_EVERY_SECONDS
            # The frame that failed may have been pulled or dropped, and the wait is long.
            self._report(None)
        for frame in frames or await self._waiting(1, wait):
            try:
                await self._deliver(frame)
            except RefusedError as error:
                await self._set_aside(frame, str(error))
            except AmbiguousError as error:
                if self._is_in_order:
                    raise
                if error.symptom != self._proven:
                    await self._probe(frame, error)
                    raise
                await self._set_aside(frame, str(error))
            self._failures = 0

    def _report(self, problem: str | None) -> None:
        self._stats.report(f"subscription {self._subscription.name}", problem)

    async def _waiting(self, limit: int, wait: float = 0) -> list[Delivery]:
        return await self._gateway.waiting(self._subscription.name, LOCAL_ADMIN, limit, wait, False)

    async def _probe(self, failed: Delivery, error: AmbiguousError) -> None:
        self._failures += 1
        if self._failures % PROBE_EVERY:
            return
        # The least alike, since a far end may refuse a size, a camera or a class.
        others = [frame for frame in await self._waiting(PROBE_AMONG) if frame.id != failed.id]
        others.sort(
            key=lambda frame: ((frame.source, frame.matched) == (failed.source, failed.matched), frame.size)
        )
        if others:
            with suppress(DeliveryError):
                await self._deliver(others[0])
                self._proven = error.symptom

    async def _set_aside(self, frame: Delivery, refusal: str) -> None:
        await self._gateway.set_aside(self._subscription, frame.id, refusal)
        if self._is_in_order:
            self._log(frame, f"is set aside, where it can be pulled: {refusal}")
        elif self._put_back_at == math.inf:
            self._put_back_at = time.monotonic() + self._pauses.next()
            self._log(frame, f"is set aside, with any more that are refused, to be tried later: {refusal}")

    async def _deliver(self, frame: Delivery) -> None:
        try:
            with self._gateway.transfers.pin(frame.id, self._subscription.key):
                if frame.id != self._last_sent:
                    await self._send(frame)
                # If a full disk refuses the acknowledgement, only that is tried again.
                self._last_sent = frame.id
                await self._gateway.acknowledge(self._subscription, [frame.id])
                self._last_sent = None
        except GatewayError as error:
            # A frame that has gone meanwhile is no fault of the delivery.
            if error.status != 404:
                raise

    async def _send(self, frame: Delivery) -> None:
        """The frame, or else the largest copy that the far end takes."""
        sent, pieces = frame, self._pieces(frame)
        while True:
            try:
                await self._transport.send(sent, self._subscription.name, pieces)
                break
            except TooLargeError as error:
                limit = sent.size // 2 if error.limit is None else min(error.limit, sent.size - 1)
                if not (copy := await self._copy(frame, limit)):
                    raise
                sent, pieces = frame.model_copy(update={"size": len(copy), "reduced": True}), _whole(copy)
        # The first, the second, the fourth and so on.
        self._reduced += sent is not frame
        if sent is not frame and self._reduced.bit_count() == 1:
            self._log(
                frame, f"was too large for the far end and went as a copy, as {self._reduced} have by now"
            )

    async def _copy(self, frame: Delivery, most_bytes: int) -> bytes | None:
        async with self._memory.reserve(frame.size):
            image = b"".join([piece async for piece in self._pieces(frame)])
            with suppress(ImageError, GatewayError):
                return await asyncio.to_thread(copy_within, image, most_bytes)
        return None

    async def _pieces(self, frame: Delivery) -> AsyncIterator[bytes]:
        start = 0
        while start < frame.size:
            piece, _ = await self._gateway.piece(frame.id, start, LOCAL_ADMIN)
            start += len(piece)
            yield piece

    def _log(self, frame: Delivery, what: str) -> None:
        name = frame_name(frame.id, frame.original_path)
        log.warning("subscription %s: frame %s %s", self._subscription.name, name, what)


async def _whole(image: bytes) -> AsyncIterator[bytes]:
    yield image
