"""The settings that take an image to a model's input. `images` applies them and `model` stores them."""

from dataclasses import dataclass
from typing import Literal

from edgesift.errors import EdgesiftError

MAX_SIDE = 2048


@dataclass(frozen=True)
class Preprocessing:
    """Scale to `height` × `width`, in grey (1 channel) or RGB (3).

    "stretch" keeps the whole frame; "crop" keeps its proportions and cuts the ends off the longer side.
    """

    height: int
    width: int
    channels: Literal[1, 3] = 3
    fit: Literal["stretch", "crop"] = "stretch"

    def __post_init__(self) -> None:
        if not (1 <= self.height <= MAX_SIDE and 1 <= self.width <= MAX_SIDE):
            raise EdgesiftError(
                f"the input's sides must be 1 to {MAX_SIDE} px, not {self.width}×{self.height}"
            )
        if self.channels not in (1, 3):
            raise EdgesiftError(f"the input must have 1 or 3 channels, not {self.channels}")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels
