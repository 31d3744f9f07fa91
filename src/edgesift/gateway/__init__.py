"""The gateway, which forwards only the frames that someone asked for, and its client."""

from typing import TYPE_CHECKING

from edgesift.gateway.client import Client
from edgesift.gateway.errors import GatewayError, UnavailableError
from edgesift.gateway.messages import Delivery, Receipt, SubscriptionStatus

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
