"""The two interfaces between the gateway and its protocols: sources bring frames, couriers take them."""

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Annotated, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from edgesift.errors import EdgesiftError
from edgesift.gateway.errors import GatewayError
from edgesift.gateway.messages import Delivery, Receipt, check_source

if TYPE_CHECKING:
    from PIL.Image import Image

Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class Region(BaseModel):
    """The part of the upright picture to classify, in shares of its width and height from the top left."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    left: Share = 0
    top: Share = 0
    right: Share = 1
    bottom: Share = 1

    @model_validator(mode="after")
    def _check_area(self) -> Self:
        if self.left >= self.right or self.top >= self.bottom:
            raise ValueError("left must be less than right, and top less than bottom")
        return self


class CommonSourceSettings(BaseModel):
    """What every `[[sources]]` table has. A subclass adds its `kind` and its own keys.

    When read from a file, the validation context holds the file's `folder`, where relative paths start.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    region: Region | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        try:
            return check_source(name)
        except GatewayError as error:
            raise ValueError(str(error)) from None


class Intake(Protocol):
    """The gateway as one named source sees it. Call it from the event loop only."""

    async def accept(
        self, image: bytes, *, captured: float | None = None, key: str | None = None, name: str | None = None
    ) -> Receipt:
        """Classify an image file's bytes. If anyone wants the frame, it is on the disk when this returns.

        `captured` is Unix time, by default now. A frame with the source name, `key` and bytes of a recent one
        is not forwarded again; a key is 1 to 200 printable characters. `name` replaces the source's name for
        this frame, as for each topic under a wildcard.

        Raises UnavailableError when the gateway is full or stopping, so that the frame should be offered
        again, and any other GatewayError when the frame itself is bad.
        """

    async def accept_picture(
        self, picture: "Image", encode: Callable[[], bytes], *, captured: float | None = None
    ) -> Receipt:
        """The same for a frame that is already decoded.

        `encode` gives the whole frame's JPEG bytes. It runs on a worker thread, at most once, before this
        returns, and only if someone wants the frame. `picture` may be smaller than that frame.
        """

    def skipped(self, count: int = 1) -> None:
        """Count frames that were due but never accepted, because the gateway was behind or full."""

    def status(self, connected: bool, problem: str = "") -> None:
        """Say how the source is doing. `problem` goes to the log and the status page: no secrets in it."""


class Source(Protocol):
    async def run(self, intake: Intake) -> None:
        """Connect, and feed frames until cancelled. If it raises, it runs again after a pause.

        An EdgesiftError's message is logged and shown, so it must hold no secret.
        """


class DeliveryError(EdgesiftError):
    """The far end may not have the frame. The message is logged and shown, so it holds no secret."""


class Courier(Protocol):
    """Takes one subscription's frames to its destination. The gateway orders, retries and acknowledges."""

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        """Return once the far end has the frame, or else raise DeliveryError; never hang on a silent peer.

        `pieces` reads the frame from the disk, so a peer that stalls need not keep a photo in memory. One
        call runs at a time, and it may be cancelled.
        """

    async def aclose(self) -> None:
        """Close any connection. Nothing is sent afterwards."""
