"""The one way in for frames, from HTTP and from every other source."""

from edgesift.errors import ImageError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.inputs import Origin, Picture
from edgesift.gateway.service import Gateway
from edgesift.gateway.stats import SourceStats
from edgesift.gateway.util.logs import log


class Ingest:
    """The gateway as one named source sees it. Call it from the event loop only."""

    def __init__(self, gateway: Gateway, stats: SourceStats) -> None:
        self._gateway, self._stats = gateway, stats

    @property
    def has_subscriptions(self) -> bool:
        """Without one, every frame is dropped."""
        return bool(self._gateway.model.active)

    async def accept(self, image: bytes | Picture, origin: Origin) -> Receipt:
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
        except (GatewayError, ImageError) as error:
            self.count_bad(error)
            raise GatewayError(str(error), getattr(error, "status", 400)) from None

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
        self._stats.connected = connected
        self._stats.report(f"source {self._stats.name}", problem or None)
