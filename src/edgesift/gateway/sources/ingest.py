"""The gateway's side of a source: taking what it brings, and counting it."""

from collections.abc import Callable

from PIL.Image import Image

from edgesift.errors import ImageError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.types import Picture
from edgesift.gateway.service import Gateway
from edgesift.gateway.sources.base import Origin
from edgesift.gateway.stats import SourceActivity
from edgesift.gateway.util.logs import log


class SourceIntake:
    """See `ports.Intake`."""

    def __init__(self, gateway: Gateway, activity: SourceActivity) -> None:
        self._gateway, self._activity = gateway, activity
        activity.connected = False

    @property
    def has_subscriptions(self) -> bool:
        return self._gateway.subscriptions.any_is_active

    async def accept(self, image: bytes, origin: Origin) -> Receipt:
        return await self._accept(image, origin)

    async def accept_picture(self, picture: Image, encode: Callable[[], bytes], origin: Origin) -> Receipt:
        return await self._accept(Picture(picture, encode), origin)

    def skipped(self, count: int = 1) -> None:
        self._activity.skipped += count

    def status(self, connected: bool, problem: str = "") -> None:
        self._activity.connected = connected
        self._activity.report(f"source {self._activity.name}", problem or None)

    async def _accept(self, image: bytes | Picture, origin: Origin) -> Receipt:
        try:
            if isinstance(image, bytes) and len(image) > MAX_FRAME_BYTES:
                raise GatewayError(f"the frame is over the limit of {MAX_FRAME_BYTES // MIB} MiB", 413)
            return await self._gateway.accept(image, self._activity, origin)
        except UnavailableError:
            raise
        except (GatewayError, ImageError) as error:
            self._activity.bad += 1
            # The first, the second, the fourth and so on, so that a broken camera does not fill the log.
            if self._activity.bad.bit_count() == 1:
                log.warning("source %s: bad frame %d: %s", self._activity.name, self._activity.bad, error)
            raise GatewayError(str(error)) from None
