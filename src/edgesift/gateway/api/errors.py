"""What the gateway and its client raise."""

from edgesift.errors import EdgesiftError


class GatewayError(EdgesiftError):
    """A refusal, with the HTTP status that carries it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(GatewayError):
    """The gateway is full or out of reach, so the same request may work later."""

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message, 503)
        self.retry_after = retry_after
        """Seconds to wait, if the gateway itself refused. If None, the request may have gone through."""
