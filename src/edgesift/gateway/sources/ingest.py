"""The one way in for frames, from HTTP and from every other source, and restarting a source that fails."""

import time
from typing import NoReturn, Protocol

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.context import LIVE_GRACE_SECONDS
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin
from edgesift.gateway.service import Gateway
from edgesift.gateway.stats import SourceStats
from edgesift.gateway.util.backoff import Backoff
from edgesift.gateway.util.logs import log
from edgesift.preprocessing import Preprocessing

STEADY_SECONDS = 60


class Ingest:
    """The gateway as one named source sees it. Call it from the event loop only."""

    def __init__(self, gateway: Gateway, stats: SourceStats) -> None:
        self._gateway, self._stats = gateway, stats

    @property
    def has_subscriptions(self) -> bool:
        """Without one, every frame of this source is dropped."""
        return any(each.rule.watches(self._stats.name) for each in self._gateway.models.active)

    @property
    def preprocessings(self) -> tuple[Preprocessing, ...]:
        """The inputs that a LazyFrame needs now. They change with the models and the subscriptions."""
        return self._gateway.models.plan(self._stats.name, self._stats.name).preprocessings

    @property
    def hold_seconds(self) -> float:
        """How long a LazyFrame may be kept as context, after it was accepted."""
        seconds = self._gateway.models.plan(self._stats.name, self._stats.name).context_seconds
        return seconds and seconds + LIVE_GRACE_SECONDS

    async def accept(self, image: bytes | LazyFrame, origin: Origin) -> Receipt:
        """Classify a frame. If anyone wants it, it is on the disk when this returns.

        Raises UnavailableError when the gateway is full or stopping, so that the frame should be offered
        again, and any other GatewayError when the frame itself is bad.
        """
        try:
            if isinstance(image, bytes) and len(image) > MAX_FRAME_BYTES:
                raise GatewayError(f"the frame is over the limit of {MAX_FRAME_BYTES // MIB} MiB", 413)
            return await self._gateway.accept(image, self._stats, origin)
        except UnavailableError:
            raise
        except EdgesiftError as error:
            self.count_bad(error)
            raise GatewayError(str(error), getattr(error, "status", 400)) from None

    async def offer(self, image: bytes, origin: Origin) -> Receipt | GatewayError:
        """Offer a frame until the gateway has room. Returns the reason if the frame itself is bad."""
        backoff = Backoff(longest=5)
        while True:
            try:
                return await self.accept(image, origin)
            except UnavailableError:
                await backoff.wait()
            except GatewayError as error:
                return error

    def count_bad(self, cause: Exception) -> None:
        self._stats.bad += 1
        # The first, the second, the fourth and so on, so that a broken camera does not fill the log.
        if self._stats.bad.bit_count() == 1:
            log.warning("source %s: bad frame %d: %s", self._stats.name, self._stats.bad, cause)

    def skipped(self, count: int = 1) -> None:
        """Count frames that were due but never accepted, because the gateway was behind or full."""
        self._stats.skipped += count

    def status(self, connected: bool, problem: str = "") -> None:
        """`problem` goes to the log and the status page, so it must hold no secret."""
        if self._stats.connected and not connected:
            self._gateway.subscriptions.states.disconnect(self._stats.name)
        self._stats.connected = connected
        self._stats.report(f"source {self._stats.name}", problem or None)


class Source(Protocol):
    async def run(self, ingest: Ingest) -> None:
        """Connect, and feed frames until cancelled. If it raises, it runs again after a pause.

        An EdgesiftError's message is logged and shown, so it must hold no secret.
        """

    async def check(self) -> str | None:
        """Try it once, changing nothing. Gives what it found, or raises EdgesiftError with what is wrong."""


async def keep_running(source: Source, ingest: Ingest) -> NoReturn:
    backoff = Backoff()
    while True:
        started = time.monotonic()
        try:
            await source.run(ingest)
        except EdgesiftError as error:
            ingest.status(False, str(error))
        except Exception as error:
            # Only the type is told, since a library's message may hold a password.
            ingest.status(False, f"it failed with {type(error).__name__}, and will start again")
        # Not on connecting, or a peer that accepts and then fails would be hammered.
        if time.monotonic() - started > STEADY_SECONDS:
            backoff.reset()
        await backoff.wait()
