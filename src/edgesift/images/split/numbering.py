"""Telling from running numbers, such as IMG_0417, which frames follow one another within a visit."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesift.images.capture import without_hashes
from edgesift.images.split.components import first_with_key
from edgesift.images.types import Integers, Pixels

_NUMBER_GAP = 10
"""A visit goes on past this many deleted frames."""
_FRAMES_COMPARED = 4
"""On each side of a gap, since a subject can fill a few frames."""
_ALIKE_SHARE = 0.1
"""Neighbours are alike if they are closer than all but this share of random pairs."""
_MOST_PAIRS_TESTED = 5000
_LAST_NUMBER = re.compile(r"([0-9]{1,15})([^0-9]*)$")


class Neighbours(NamedTuple):
    """Pairs of frames that follow one another, in order."""

    first: Integers
    second: Integers
    in_visit: NDArray[np.bool_]
    in_run: NDArray[np.bool_]


def neighbours_by_number(
    images: Integers, paths: Sequence[str], thumbnails: Pixels, labels: Integers
) -> Neighbours:
    """Numbers give the order, and a change of light ends a visit. No pairs, if the order shows in nothing."""
    matches = {image: _LAST_NUMBER.search(_stem(paths[image])) for image in images.tolist()}
    named = {
        image: (found.string[: found.start()], found[2], int(found[1]))
        for image, found in matches.items()
        if found
    }
    images = np.array(list(named), np.int64)
    # Numbers that start again in each class folder order only that folder.
    is_shared = len(set(named.values())) >= 0.9 * len(named)
    series = first_with_key((*name[:2], is_shared or labels[image]) for image, name in named.items())
    numbers = np.array([name[2] for name in named.values()], np.int64)
    order = np.lexsort((numbers, series))
    images = images[order]
    follows = (np.diff(series[order]) == 0) & (np.diff(numbers[order]) <= _NUMBER_GAP)
    first, second = images[:-1][follows], images[1:][follows]
    if not (
        _are_alike(first, second, thumbnails, labels) or (is_shared and _labels_repeat(first, second, labels))
    ):
        return Neighbours(first[:0], second[:0], follows[:0], follows[:0])

    random_pairs = np.random.RandomState(0).choice(images, (2, _MOST_PAIRS_TESTED))
    alike = np.quantile(_distances(thumbnails, *random_pairs), _ALIKE_SHARE)
    stretch, bridged = np.cumsum(np.append(0, ~follows)), np.zeros(len(follows), bool)
    for step in range(1, min(2 * _FRAMES_COMPARED, len(images))):
        near = (_distances(thumbnails, images[:-step], images[step:]) <= alike) & (
            stretch[:-step] == stretch[step:]
        )
        for before in range(max(0, step - _FRAMES_COMPARED), min(step, _FRAMES_COMPARED)):
            bridged[before : before + len(near)] |= near
    in_visit = bridged[follows]
    return Neighbours(first, second, in_visit, in_visit | (is_shared & (labels[first] == labels[second])))


def _stem(path: str) -> str:
    """Empty if the file's own name has no digit, since a folder's number orders no frames."""
    folder, _, name = without_hashes(path).rpartition("/")
    return f"{folder}/{name.rpartition('.')[0] or name}" if re.search("[0-9]", name) else ""


def _are_alike(first: Integers, second: Integers, thumbnails: Pixels, labels: Integers) -> bool:
    """A sign test: whether a frame is closer to its neighbour than to any other of that one's class."""
    random = np.random.RandomState(0)  # The one generator whose stream NumPy promises to keep.
    some = random.permutation(len(first))[:_MOST_PAIRS_TESTED]
    some = some[np.argsort(labels[second[some]], kind="stable")]
    first, second = first[some], second[some]
    signs = np.sign(_distances(thumbnails, first, np.roll(second, 1)) - _distances(thumbnails, first, second))
    return bool(signs.sum() > max(0.2 * len(signs), 4 * math.sqrt(len(signs))))


def _labels_repeat(first: Integers, second: Integers, labels: Integers) -> bool:
    """Whether the classes take turns in runs, as a camera's do. A set sorted by class has one each."""
    shares = np.bincount(labels[first], minlength=1) / max(1, len(first))
    changes, by_chance = np.count_nonzero(labels[first] != labels[second]), len(first) * (1 - shares @ shares)
    return bool(2 * np.count_nonzero(shares) < changes < by_chance - max(0.3 * by_chance, 4 * by_chance**0.5))


def _distances(thumbnails: Pixels, first: Integers, second: Integers) -> NDArray[np.float32]:
    """The median change of the logarithm, which follows the lighting and ignores a small subject."""
    logarithms = np.log(np.arange(256, dtype=np.float32) + 8)
    parts = np.array_split(np.arange(len(first)), 1 + len(first) // 2**14)
    changes = (np.abs(logarithms[thumbnails[first[at]]] - logarithms[thumbnails[second[at]]]) for at in parts)
    return np.concatenate([np.median(change, axis=1) for change in changes])
