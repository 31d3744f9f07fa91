"""Connected components by a vectorised union-find, to group images."""

from collections.abc import Hashable, Iterable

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


def first_with_key(keys: Iterable[Hashable]) -> Integers:
    """For each item, the first one with the same key."""
    firsts: dict[Hashable, int] = {}
    return np.array([firsts.setdefault(key, at) for at, key in enumerate(keys)], np.int64)


def shared(groups: Integers, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which items are in a group with a marked one."""
    return (np.bincount(groups[marked], minlength=len(groups)) > 0)[groups]
