"""The two interfaces between the gateway and its protocols: sources bring frames, couriers take them."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import Delivery, Receipt, check_source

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


@dataclass(frozen=True, slots=True)
class Origin:
    """What a source knows of a frame. Times are Unix time.

    The capture time is `captured`, or else the EXIF time, or else `modified`, or else the arrival.
    """

    name: str | None = None
    """In place of the source's name, as for each topic under a wildcard."""
    key: str | None = None
    """A frame with the name, key and bytes of a recent one is not forwarded again."""
    path: str | None = None
    """Of the file that it was, which is only ever text here."""
    captured: float | None = None
    modified: float | None = None
    arrived: float | None = None
    """By default now."""
    has_waited: bool = False
    """It may have stood in a queue, so its arrival says nothing of when it was taken."""


class Intake(Protocol):
    """The gateway as one named source sees it. Call it from the event loop only."""

    @property
    def has_subscriptions(self) -> bool:
        """Without one, every frame is dropped."""

    async def accept(self, image: bytes, origin: Origin) -> Receipt:
        """Classify an image file's bytes. If anyone wants the frame, it is on the disk when this returns.

        Raises UnavailableError when the gateway is full or stopping, so that the frame should be offered
        again, and any other GatewayError when the frame itself is bad.
        """

    async def accept_picture(self, picture: "Image", encode: Callable[[], bytes], origin: Origin) -> Receipt:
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


class DoubtfulError(DeliveryError):
    """The far end was reached, so the fault may lie with it or with this one frame."""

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


class Courier(Protocol):
    """Takes one subscription's frames to its destination. The gateway orders, retries and acknowledges."""

    async def send(self, delivery: Delivery, subscription: str, pieces: AsyncIterator[bytes]) -> None:
        """Return once the far end has the frame, or else raise DeliveryError; never hang on a silent peer.

        `pieces` reads the frame from the disk, so a peer that stalls need not keep a photo in memory. One
        call runs at a time, and it may be cancelled.
        """

    async def aclose(self) -> None:
        """Close any connection. Nothing is sent afterwards."""
