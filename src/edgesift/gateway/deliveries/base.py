"""The interface of a delivery protocol, and the ways in which a delivery can fail."""

from collections.abc import AsyncIterator, Mapping
from typing import Protocol, runtime_checkable

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.pipeline.states import State


class DeliveryError(EdgesiftError):
    """The far end may not have the frame. The message is logged and shown, so it holds no secret."""


class AmbiguousError(DeliveryError):
    """The far end was reached, so either it or this one frame may be at fault."""

    def __init__(self, message: str, symptom: str | None = None) -> None:
        super().__init__(message)
        self.symptom = symptom or message
        """The same for all frames that fail in the same way."""


class RefusedError(DeliveryError):
    """The far end will not take this frame, though it may take others."""


class TooLargeError(RefusedError):
    def __init__(self, message: str, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit
        """The most bytes that an image may have, if the far end has said so."""


class Transport(Protocol):
    """Takes one subscription's frames to its destination. The gateway orders, retries and acknowledges."""

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        """Return once the far end has the frame, or else raise DeliveryError; never hang on a silent peer.

        `pieces` reads the frame from the disk, so a peer that stalls need not keep a photo in memory. One
        call runs at a time, and it may be cancelled.
        """

    async def check(self) -> str:
        """Reach the far end without sending a frame. Gives what it found, or raises DeliveryError."""

    async def aclose(self) -> None:
        """Close any connection. Nothing is sent afterwards."""


@runtime_checkable
class KeepsStates(Protocol):
    """A transport whose far end holds each source's state, and whether the source is there."""

    async def show(self, states: Mapping[str, State]) -> None:
        """Bring the far end up to date, or raise DeliveryError. It is called while no frame waits."""
