"""A stratified group split: holds out the same share of each class, in whole groups only."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from edgesift.images.readers.index import Part
from edgesift.images.types import Integers

SHARE = 0.1
USUAL_VALIDATION = 1500
MOST_CALIBRATION, MOST_TEST = 1500, 2000
# A recall of 0.95 can be guaranteed for a class only from 19 calibration images on.
CALIBRATION_IMAGES, CALIBRATION_FROM = 19, 80
_RARE_CLASS_IMAGES = 5
_TRAINING_SHARE = 0.4
_OVERSHOOT = 2


def hold_out(
    parts: Integers,
    labels: Integers,
    groups: Integers,
    keys: Integers,
    seed: int,
    most_validation: int = USUAL_VALIDATION,
    smaller_groups: Sequence[Integers] = (),
) -> Integers:
    """Each image's part, once the parts that the data lacks are filled from its training images.

    `keys` come from the images' content and decide the order. A class that gets under half of its share from
    `groups`, such as days, is filled up from each of the `smaller_groups` in turn.
    """
    totals = np.bincount(labels)
    counts = np.bincount(labels[parts == Part.TRAIN], minlength=len(totals))
    most = {Part.CALIBRATION: MOST_CALIBRATION, Part.VALIDATION: most_validation, Part.TEST: MOST_TEST}
    missing = [part for part in most if part not in parts]
    parts = parts.copy()
    levels = groups, *smaller_groups
    for level in levels:
        training, is_last = np.flatnonzero(parts == Part.TRAIN), level is levels[-1]
        left = np.bincount(labels[training], minlength=len(totals))
        pool = _Pool(_shuffled_groups(training, level, keys, seed), labels, left, counts)
        for part in missing:
            least = (counts >= 4).astype(np.int64)
            if part == Part.CALIBRATION:
                enough = np.minimum(CALIBRATION_IMAGES, counts // 2)
                least = np.where(totals >= CALIBRATION_FROM, enough, least)
            wanted = np.maximum(_stratified_counts(counts, most[part]), least)
            held = np.bincount(labels[parts == part], minlength=len(totals))
            is_short = 2 * held < wanted
            # A group that is far too large costs training more than it gives, unless no other will do.
            most_at_once = counts if is_last else _OVERSHOOT * wanted
            if smaller_groups and part != Part.CALIBRATION:
                most_at_once = np.minimum(most_at_once, np.maximum(_OVERSHOOT * wanted, _RARE_CLASS_IMAGES))
            short, needed = (wanted - held) * is_short, (least - held).clip(0) * is_short * is_last
            parts[pool.take(short, needed, most_at_once)] = part
    for part in missing:
        if part not in parts:
            parts[pool.take_any()] = part
    return parts


def _stratified_counts(counts: Integers, most: int) -> Integers:
    share = min(SHARE, most / max(1, counts.sum()))
    rare = np.minimum(counts * SHARE, _RARE_CLASS_IMAGES)
    wanted: Integers = np.rint(np.maximum(counts * share, rare)).astype(np.int64)
    return wanted


def _shuffled_groups(images: Integers, groups: Integers, keys: Integers, seed: int) -> list[list[int]]:
    members: dict[int, list[int]] = {}
    images = images[np.argsort(keys[images], kind="stable")]
    for image, group in zip(images.tolist(), groups[images].tolist(), strict=True):
        members.setdefault(group, []).append(image)
    # A hash, since no library promises that its shuffle stays the same.
    return sorted(
        members.values(), key=lambda group: hashlib.sha256(b"%d %d" % (seed, keys[group[0]])).digest()
    )


class _Pool:
    """The groups that are still in training, in their shuffled order."""

    def __init__(self, groups: list[list[int]], labels: Integers, left: Integers, counts: Integers) -> None:
        self._groups = dict(enumerate(groups))
        self._labels: list[int] = labels.tolist()
        self._left: list[int] = left.tolist()
        self._reserve: list[int] = np.ceil(counts * _TRAINING_SHARE).astype(int).tolist()

    def take(self, wanted: Integers, least: Integers, most_at_once: Integers) -> list[int]:
        """Groups with about `wanted` images of each class, and `least` if training can spare them."""
        short, slack = wanted.tolist(), (wanted - least).tolist()
        taken = []
        # First the groups that fit, in order. Then the smallest that overshoot, if that comes closer.
        for overshoot in (False, True):
            for number in self._smallest_first() if overshoot else list(self._groups):
                if not any(short[self._labels[image]] > 0 for image in self._groups[number]):
                    continue
                content = self._content(number)
                if overshoot:
                    gain = sum(abs(short[label]) - abs(short[label] - count) for label, count in content)
                    useful = gain > 0 or any(short[label] > slack[label] for label, _ in content)
                    useful &= all(count <= most_at_once[label] for label, count in content)
                else:
                    useful = all(count <= short[label] for label, count in content)
                if useful and all(
                    self._left[label] - count >= self._reserve[label] for label, count in content
                ):
                    taken += self._remove(number)
                    for label, count in content:
                        short[label] -= count
            if max(short) <= 0:
                break
        return taken

    def take_any(self) -> list[int]:
        """The smallest group that leaves each class something to train on, if there is one."""
        for number in self._smallest_first():
            if all(count < self._left[label] for label, count in self._content(number)):
                return self._remove(number)
        return []

    def _smallest_first(self) -> Iterable[int]:
        return sorted(self._groups, key=lambda number: len(self._groups[number]))

    def _content(self, number: int) -> Iterable[tuple[int, int]]:
        return Counter(self._labels[image] for image in self._groups[number]).items()

    def _remove(self, number: int) -> list[int]:
        for label, count in self._content(number):
            self._left[label] -= count
        return self._groups.pop(number)
