"""The settings that take an image to a model's input. `images` applies them and `model` stores them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

from edgesift.errors import EdgesiftError

MAX_SIDE = 2048

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom."""
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Preprocessing:
    """Scale to `height` × `width`, in grey (1 channel) or RGB (3).

    "stretch" keeps the whole frame; "crop" keeps its proportions and cuts the ends off the longer side.
    """

    height: int
    width: int
    channels: Literal[1, 3] = 3
    fit: Literal["stretch", "crop"] = "stretch"
    region: Box = WHOLE
    """The part of the upright frame that is cut out first, in shares of its width and height."""

    def __post_init__(self) -> None:
        if not (1 <= self.height <= MAX_SIDE and 1 <= self.width <= MAX_SIDE):
            raise EdgesiftError(
                f"the input's sides must be 1 to {MAX_SIDE} px, not {self.width}×{self.height}"
            )
        if self.channels not in (1, 3):
            raise EdgesiftError(f"the input must have 1 or 3 channels, not {self.channels}")
        as_region(self.region)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def in_picture(self, box: Box, size: tuple[int, int] | None = None) -> Box:
        """A box in shares of the input, in shares of the upright picture of this width and height.

        Only "crop" needs the size. Without it, the region is taken to have the input's proportions.
        """
        left, top, right, bottom = self.region
        across, down = right - left, bottom - top
        if self.fit == "crop" and size:
            wider = across * size[0] * self.height / (down * size[1] * self.width)
            across, down = across / max(wider, 1), down * min(wider, 1)
        x, y = (left + right - across) / 2, (top + bottom - down) / 2
        edges = x + box[0] * across, y + box[1] * down, x + box[2] * across, y + box[3] * down
        # Rounded, so that no edge is a last bit outside the picture.
        left, top, right, bottom = (abs(round(edge, 6)) for edge in edges)
        return left, top, right, bottom


def as_region(edges: Sequence[float | str]) -> Box:
    with suppress(ValueError):
        left, top, right, bottom = map(float, edges)
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise EdgesiftError(
        "a region is left,top,right,bottom as shares of the frame from 0 to 1, such as 0.25,0,0.75,1, "
        f"not {','.join(map(str, edges))}"
    )
