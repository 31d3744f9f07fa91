"""Splitting data that has few fair labels: those that are checked, and were picked at random.

A model's guesses and the labels chosen for being hard can only train, so nearly all fair ones are held out.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from edgesift.images.readers.index import Part
from edgesift.images.types import Integers

HELD_OUT_SHARE = 0.4
"""Of all the images, the most that training gives up with the visits of a few fair labels."""
_TRAINING_SHARE = 0.4
_TEST_SHARE, _VALIDATION_SHARE = 1 / 3, 1 / 5
_LABELS_FOR_VALIDATION = 150
"""With fewer, validation would make its choices by chance, and the thresholds need them all."""
_LEAST_VISITS = 20


def has_few_visits(visits: Integers) -> bool:
    """Then stretches of them must stand in."""
    return len(np.unique(visits)) < _LEAST_VISITS


def hold_out_few(
    parts: Integers, labels: Integers, is_fair: NDArray[np.bool_], visits: Integers, keys: Integers, seed: int
) -> Integers:
    """Each image's part. As many visits as training can spare are held out, and stay so as checks grow."""
    is_open = parts == Part.TRAIN
    left = np.bincount(labels[is_open], minlength=labels.max() + 1)
    reserve, spare = np.ceil(left * _TRAINING_SHARE), HELD_OUT_SHARE * left.sum()
    draws = {
        visit: _uniform(seed, keys[visits == visit].min())
        for visit in np.unique(visits[is_fair & is_open]).tolist()
    }
    taken = []
    # The smallest first would hold out more of them, but long visits must be tested too.
    for visit in sorted(draws, key=lambda visit: draws[visit][0]):
        content = np.bincount(labels[(visits == visit) & is_open], minlength=len(left))
        if content.sum() <= spare and (left - content >= reserve).all():
            left, spare = left - content, spare - content.sum()
            taken.append(visit)
    test = 0 if Part.TEST in parts else _TEST_SHARE
    is_scarce = np.count_nonzero(is_fair & np.isin(visits, taken)) < _LABELS_FOR_VALIDATION
    validation = 0 if Part.VALIDATION in parts or is_scarce else _VALIDATION_SHARE
    order = Part.TEST, Part.VALIDATION, Part.CALIBRATION
    parts = parts.copy()
    for visit in taken:
        place = np.searchsorted([test, test + validation], draws[visit][1], "right")
        parts[(visits == visit) & is_fair & is_open] = order[place]
    return parts


def _uniform(seed: int, key: int) -> tuple[float, float]:
    """Two numbers from 0 to 1. A hash, since no library promises that its generator stays the same."""
    digest = hashlib.sha256(b"%d %d" % (seed, key)).digest()
    return int.from_bytes(digest[:4]) / 2**32, int.from_bytes(digest[4:8]) / 2**32
