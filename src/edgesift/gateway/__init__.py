"""The gateway, which forwards only the frames that someone asked for, and its client."""

from typing import TYPE_CHECKING

from edgesift.gateway.api.errors import GatewayError as GatewayError
from edgesift.gateway.api.errors import UnavailableError as UnavailableError
from edgesift.gateway.api.schemas import Delivery as Delivery
from edgesift.gateway.api.schemas import Receipt as Receipt
from edgesift.gateway.api.schemas import SubscriptionStatus as SubscriptionStatus
from edgesift.gateway.client.http import Client as Client

if TYPE_CHECKING:
    from edgesift.gateway.server import RunningGateway as RunningGateway
    from edgesift.gateway.server import serving as serving
else:

    def __getattr__(name: str) -> object:
        # The server brings the compiler, which a client does without.
        if name not in ("RunningGateway", "serving"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from edgesift.gateway import server

        return getattr(server, name)
