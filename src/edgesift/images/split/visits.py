"""Finding which of a camera's frames belong together, from capture times, running numbers and folders.

Frames of one visit are not independent, and those of one day share their light. A split that divides
them leaks training frames into the test.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesift.errors import ImageError
from edgesift.images.capture import camera_of, capture_time, time_in_name
from edgesift.images.decode.formats import open_image
from edgesift.images.decode.pixels import reading
from edgesift.images.readers.index import Example, class_name
from edgesift.images.split.components import first_with_key, join
from edgesift.images.split.numbering import Neighbours, neighbours_by_number
from edgesift.images.types import Integers, Pixels

_VISIT_GAP, _LONGEST_VISIT, _DAY = 30 * 60, 2 * 3600, 24 * 3600
_MOST_IN_A_SECOND = 20
"""More frames with one time have only a date, or a clock that is stuck."""
_EXIF_SAMPLE = 200
_LARGEST_FOLDER = 1 / 3
"""Of a class. A folder that holds more is not one visit."""
_PIECES = 20


class Visits(NamedTuple):
    """For each image, the first image of its group, from the largest groups to the smallest."""

    days: Integers
    """Or, where no date is known, unbroken runs of visits."""
    visits: Integers
    pieces: Integers
    """Stretches of a visit, for a set that has too few visits to split."""
    evidence: tuple[str, ...]


def find_visits(examples: Sequence[Example], thumbnails: Pixels, labels: Integers) -> Visits | None:
    """None if the images show no order. The examples must come in an order that mixes them well."""
    if any(example.array is not None for example in examples):
        return None
    paths = _paths(examples)
    seconds, cameras = _times(examples, paths)
    is_timed = _is_precise(seconds)
    by_time = _by_time(np.flatnonzero(is_timed), seconds, cameras)
    by_number = neighbours_by_number(np.flatnonzero(~is_timed), paths, thumbnails, labels)
    folders = _by_folder(paths, first_with_key((each.label, each.part) for each in examples))
    dated = np.flatnonzero(np.isfinite(seconds))
    dates = dated[
        first_with_key(zip(cameras[dated].tolist(), (seconds[dated] // _DAY).tolist(), strict=True))
    ]

    alone = np.arange(len(examples))
    found = {
        "capture times": len(by_time.first) or (dates != dated).any(),
        "running numbers": len(by_number.first),
        "subfolders": (folders != alone).any(),
    }
    if not any(found.values()):
        return None
    first, second, in_visit, in_run = Neighbours(
        *(np.append(*both) for both in zip(by_time, by_number, strict=True))
    )
    has_order = np.isin(alone, (first, second))
    in_piece = in_visit & _is_uncut(first, in_visit, labels)
    # A folder says less than the order inside it does.
    visits = join(join(alone, first[in_visit], second[in_visit]), alone[~has_order], folders[~has_order])
    days = join(join(join(visits, first[in_run], second[in_run]), dated, dates), alone, folders)
    pieces = join(alone, first[in_piece], second[in_piece])
    return Visits(days, visits, pieces, tuple(name for name, is_found in found.items() if is_found))


def _paths(examples: Sequence[Example]) -> list[str]:
    """Below the folder that all share, and without the class folder, which scatters a visit's frames."""
    parts = [example.name.replace("\\", "/").split("/") for example in examples]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))))
    return [
        "/".join([*(folder for folder in own[shared:-1] if class_name(folder) != example.label), own[-1]])
        for own, example in zip(parts, examples, strict=True)
    ]


def _times(examples: Sequence[Example], paths: Sequence[str]) -> tuple[NDArray[np.float64], Integers]:
    """Seconds on the camera's own clock, or NaN, and a number for each camera."""
    # Opening every file again pays only if some have a time.
    has_exif = any(_exif(example.name)[0] for example in examples[:_EXIF_SAMPLE])
    exif = [_exif(example.name) if has_exif else (None, "") for example in examples]
    times = (taken or time_in_name(path) for (taken, _), path in zip(exif, paths, strict=True))
    seconds = [
        (time.replace(tzinfo=None) - datetime.min).total_seconds() if time else np.nan for time in times
    ]
    return np.array(seconds), first_with_key(camera for _, camera in exif)


def _exif(name: str) -> tuple[datetime | None, str]:
    with suppress(ImageError), reading(name) as file:
        image = open_image(file)
        return capture_time(image), camera_of(image)
    return None, ""


def _is_precise(seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
    _, kinds, counts = np.unique(seconds, return_inverse=True, return_counts=True)
    is_precise: NDArray[np.bool_] = (counts[kinds] <= _MOST_IN_A_SECOND) & (seconds % _DAY > 0)
    return is_precise


def _by_time(images: Integers, seconds: NDArray[np.float64], cameras: Integers) -> Neighbours:
    images = images[np.lexsort((seconds[images], cameras[images]))]
    times = seconds[images]
    goes_on = (np.diff(cameras[images]) == 0) & (np.diff(times) <= _VISIT_GAP)
    # A camera that never pauses still has many visits.
    starts = np.maximum.accumulate(np.arange(len(images)) * np.append(True, ~goes_on)[: len(images)])
    goes_on &= np.diff((times - times[starts]) // _LONGEST_VISIT) == 0
    return Neighbours(images[:-1], images[1:], goes_on, goes_on)


def _by_folder(paths: Sequence[str], labels: Integers) -> Integers:
    folders = first_with_key(path.rpartition("/")[0] for path in paths)
    totals, pairs = np.bincount(labels), Counter(zip(folders.tolist(), labels.tolist(), strict=True))
    # A rare class may well come on one day alone, so the folder's commonest class decides.
    commonest = {folder: (label, count) for (folder, label), count in reversed(pairs.most_common())}
    large = [
        folder for folder, (label, count) in commonest.items() if count > _LARGEST_FOLDER * totals[label]
    ]
    return np.where(np.isin(folders, large), np.arange(len(paths)), folders)


def _is_uncut(first: Integers, in_visit: NDArray[np.bool_], labels: Integers) -> NDArray[np.bool_]:
    """Cuts each visit whenever it has taken in a twentieth of some class."""
    shares = (1 / np.bincount(labels)[labels[first]]) * in_visit
    return np.equal(np.diff(np.floor(np.cumsum(shares) * _PIECES), prepend=0), 0)
