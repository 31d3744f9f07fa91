"""The arena planner, greedy by size: buffers whose lifetimes do not overlap share memory."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)


def plan_memory(sizes: Mapping[Key, int], lives: Mapping[Key, range]) -> tuple[dict[Key, int], int]:
    """Each buffer's offset and the bytes in all. The largest goes first, into the lowest gap that fits."""
    offsets: dict[Key, int] = {}
    for key in sorted(sizes, key=lambda key: -sizes[key]):
        life = lives[key]
        taken = sorted(
            (offset, offset + sizes[other])
            for other, offset in offsets.items()
            if lives[other].start < life.stop and life.start < lives[other].stop
        )
        offset = 0
        for start, stop in taken:
            if offset + sizes[key] <= start:
                break
            offset = max(offset, stop)
        offsets[key] = offset
    return offsets, max(offset + sizes[key] for key, offset in offsets.items())
