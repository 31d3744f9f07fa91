"""Connected components, for tying images into groups."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgesift.images.types import Integers


def join(groups: Integers, first: Integers, second: Integers) -> Integers:
    """Merge the groups of each pair of items. A group is known by its lowest item, before and after."""
    groups = groups.copy()
    while (apart := groups[first] != groups[second]).any():
        first, second = first[apart], second[apart]
        ends = groups[first], groups[second]
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while ((above := groups[groups]) != groups).any():
            groups = above
    return groups


def first_equal(keys: NDArray[Any]) -> Integers:
    """For each item, the first one with the same key."""
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return first[kinds]


def first_with_key(keys: Iterable[Hashable]) -> Integers:
    """`first_equal`, for keys that fit no array."""
    firsts: dict[Hashable, int] = {}
    return np.array([firsts.setdefault(key, at) for at, key in enumerate(keys)], np.int64)


def shared(groups: Integers, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which items are in a group with a marked one."""
    return (np.bincount(groups[marked], minlength=len(groups)) > 0)[groups]
