"""What a source gives the pipeline with a frame."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BaseModel, Field, model_validator

from edgesift.errors import EdgesiftError
from edgesift.preprocessing import Box, Preprocessing, as_region

if TYPE_CHECKING:
    from edgesift.model import Array

Share = Annotated[float, Field(strict=True)]


class Region(BaseModel, extra="forbid", frozen=True):
    """The part of the upright picture to classify, in shares of its width and height from the top left."""

    left: Share = 0
    top: Share = 0
    right: Share = 1
    bottom: Share = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            as_region(self.box)
        except EdgesiftError as error:
            raise ValueError(str(error)) from None
        return self

    @property
    def box(self) -> Box:
        return self.left, self.top, self.right, self.bottom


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


@dataclass(frozen=True, slots=True, eq=False)
class LazyFrame:
    """A frame as the models' inputs. Its full picture is made only for a subscription that gets it."""

    inputs: Mapping[Preprocessing, "Array"]
    jpeg: Callable[[], Awaitable[bytes]]
    """Awaited at most once, and as context perhaps after the frame was accepted. May raise EdgesiftError."""
    release: Callable[[], None]
    """Called exactly once, when the picture can no longer be asked for."""
    size: int = 0
    """The bytes that its source keeps until then."""
