"""The gateway, which forwards only the frames that someone asked for, and its client."""

from typing import TYPE_CHECKING

from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Delivery, Receipt, SubscriptionStatus
from edgesift.gateway.client.http import Client

if TYPE_CHECKING:
    from edgesift.gateway.server import RunningGateway, serving
else:

    def __getattr__(name: str) -> object:
        # The server brings the compiler, which a client does without.
        if name not in ("RunningGateway", "serving"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from edgesift.gateway import server

        return getattr(server, name)


__all__ = [
    "Client",
    "Delivery",
    "GatewayError",
    "Receipt",
    "RunningGateway",
    "SubscriptionStatus",
    "UnavailableError",
    "serving",
]
