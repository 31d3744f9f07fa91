"""The search space: cheaper and stronger variants of a network that is trained already."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from edgesift.learn.models.registry import BINARY, DEEP, SCRATCH, is_architecture
from edgesift.learn.models.small_cnn import first_steps
from edgesift.learn.pipeline.recipe import MAX_SIZE
from edgesift.preprocessing import Preprocessing

_OTHER_PRETRAINED = "mobilenetv3_small_100.lamb_in1k"
_LARGER_PRETRAINED = ("efficientnet_lite0.ra_in1k", "convnext_atto.d2_in1k")
_LEAST_SIDE = {True: 32, False: 12}
"""For pretrained networks, and for others."""
_LEAST_WIDTH, _MOST_WIDTH = 16, 1024
_FROZEN_AT_A_NEW_SIZE = 0.35
_SCRATCH_SIDE = 64


@dataclass(frozen=True)
class Candidate:
    name: str
    student: str
    width: int
    """0 where the network has its own, or the clock is to choose."""
    preprocessing: Preprocessing
    changes: dict[str, Any] = field(default_factory=dict)
    """To the default recipe."""
    parent: int | None = None
    """The trial whose weights it starts from."""
    has_cells: bool = False

    @property
    def is_pretrained(self) -> bool:
        return not is_architecture(self.student)


def cheaper(parent: Candidate, number: int, cost: float) -> Iterator[Candidate]:
    """Ways to take about `cost` of the time of the trial of that number, and then to take half of that."""
    for share in (cost, cost / 2):
        smaller = _resized(parent, number, math.sqrt(share))
        # Time falls more slowly than multiply-adds do.
        keep = round(share**1.3, 2) or 0.01
        pruned = _continued(parent, number, f"pruned to {keep:.0%}", keep=keep)
        if parent.has_cells:  # Its gentle fine-tuning could not make up for pruned channels.
            yield from smaller
            yield _from_scratch(smaller[0] if smaller else parent, _OTHER_PRETRAINED, 0)
            continue
        if parent.is_pretrained:
            yield from (*smaller, pruned)
            if share == cost:
                small = smaller[0] if smaller else parent
                yield _from_scratch(small, _OTHER_PRETRAINED, 0, frozen=_FROZEN_AT_A_NEW_SIZE)
            continue
        width = parent.width * math.sqrt(share)
        yield from (_from_scratch(parent, SCRATCH, width), pruned, *smaller)
        if share != cost:
            yield from (
                _from_scratch(parent, DEEP, width),
                _from_scratch(parent, BINARY, 1.5 * width, levels=1),
            )


def longer(parent: Candidate, number: int) -> Candidate:
    frozen = {"frozen": _FROZEN_AT_A_NEW_SIZE} if parent.is_pretrained else {}
    return _continued(parent, number, "trained on", **frozen)


def stronger(parent: Candidate, number: int) -> list[Candidate]:
    """Likeliest to help first. A network from scratch gains most from more epochs."""
    if not parent.is_pretrained:
        return [longer(parent, number)]
    more_pixels = _resized(parent, number, 1.25)
    first, *others = (_from_scratch(parent, name, 0) for name in _LARGER_PRETRAINED if name != parent.student)
    # A dense head's size has been chosen already.
    return [first, *more_pixels, *others] if parent.has_cells else [*more_pixels, first, *others]


def grown(parent: Candidate, accuracy: float) -> Candidate:
    own = parent.preprocessing
    own = _scaled(own, min(1, _SCRATCH_SIDE / math.sqrt(own.height * own.width)), 1)
    candidate = _from_scratch(
        replace(parent, preprocessing=own, has_cells=False), SCRATCH, parent.width or 128
    )
    changes = {"grow": True, "accuracy": accuracy, "exits": []}
    return replace(candidate, name=f"{candidate.name}, grown and pruned", changes=changes)


def described(student: str, width: int, preprocessing: Preprocessing) -> str:
    network = student.partition(".")[0] + (f" {width}" if width else "")
    return f"{network} at {preprocessing.width}×{preprocessing.height}"


def _from_scratch(like: Candidate, student: str, width: float, **changes: Any) -> Candidate:
    whole = min(_MOST_WIDTH, max(_LEAST_WIDTH, 16 * round(width / 16))) if width else 0
    name = described(student, whole, like.preprocessing)
    return Candidate(name, student, whole, like.preprocessing, changes, has_cells=like.has_cells)


def _continued(parent: Candidate, number: int, how: str, **changes: Any) -> Candidate:
    kept = {key: value for key, value in parent.changes.items() if key == "levels"}
    return replace(parent, name=f"{parent.name}, {how}", changes=kept | changes, parent=number)


def _resized(parent: Candidate, number: int, factor: float) -> list[Candidate]:
    """None if it would be too small or no different."""
    own = _scaled(parent.preprocessing, factor, 32 if parent.has_cells else 16 if parent.is_pretrained else 4)
    if own == parent.preprocessing or min(own.shape[:2]) < _LEAST_SIDE[parent.is_pretrained]:
        return []
    # A network for smaller images may shrink them less at its start, and so be no quicker.
    if not parent.is_pretrained and first_steps(own.shape) != first_steps(parent.preprocessing.shape):
        return []
    name = f"{parent.name}, then at {own.width}×{own.height}"
    return [replace(longer(parent, number), name=name, preprocessing=own)]


def _scaled(settings: Preprocessing, factor: float, step: int) -> Preprocessing:
    height, width = (min(MAX_SIZE, step * max(1, round(side * factor / step))) for side in settings.shape[:2])
    return replace(settings, height=height, width=width)
