"""Adding unlabelled frames to the training split, but none from a visit that is held out."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesift.errors import DataError
from edgesift.images.data import LabelledData
from edgesift.images.decode.batch import Decoded
from edgesift.images.decode.pixels import shown
from edgesift.images.decode.store import decode_all
from edgesift.images.labelled import LabelledImages, Splits, as_numbers
from edgesift.images.readers.index import Example, Index
from edgesift.images.readers.walk import images_under
from edgesift.images.split.components import first_with_key, join, shared
from edgesift.images.split.duplicates import near_duplicates
from edgesift.images.split.visits import find_visits
from edgesift.images.types import Integers, Progress
from edgesift.preprocessing import Preprocessing

MOST_UNLABELLED = 100_000
"""Of a larger folder, this many are taken, from all over it."""


def unlabelled_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise DataError(f"{shown(folder)} is not a folder of unlabelled images")
    files = list(images_under(str(folder)))
    if not files:
        raise DataError(f"{shown(folder)} holds no images")
    return files[:: -(-len(files) // MOST_UNLABELLED)]


def with_unlabelled(
    data: LabelledData, splits: Splits, files: list[str], settings: Preprocessing, progress: Progress | None
) -> tuple[LabelledData, Splits]:
    """They come after the labelled training images, in a mixed order, with a confidence of 0."""
    labelled = data._index.examples
    examples = [*labelled, *(Example(name, data.classes[0], confidence=0) for name in files)]
    decoded = decode_all([example.source for example in examples], settings, progress)
    keys, is_new = as_numbers(decoded.fingerprints), np.arange(len(examples)) >= len(labelled)
    parts = splits.train, splits.validation, splits.calibration, splits.test
    is_held_out = np.isin(np.arange(len(examples)), np.concatenate([part._rows for part in parts[1:]]))
    rows = np.setdiff1d(np.flatnonzero(is_new | is_held_out), list(decoded.failures))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    visits, days = _visits_and_days(examples, decoded, rows)
    is_first_copy = first_with_key(keys.tolist())[rows] == rows
    is_added = is_new[rows] & is_first_copy & ~shared(days, is_held_out[rows])

    all_visits, confidence = np.zeros(len(examples), np.int64), np.zeros(len(examples), np.float32)
    for part in parts:
        all_visits[part._rows], confidence[part._rows] = part.visits, part.confidence
    added = rows[is_added]
    all_visits[added] = len(labelled) + visits[is_added]
    names = [example.name for example in examples]

    def stored(labels: Integers, rows: Integers) -> LabelledImages:
        fingerprints = decoded.fingerprints[rows]
        return LabelledImages(
            data.classes, labels, fingerprints, decoded.pixels, rows, names, all_visits, confidence
        )

    train = stored(np.append(splits.train.labels, np.zeros_like(added)), np.append(splits.train._rows, added))
    validation, calibration, test = (stored(part.labels, part._rows) for part in parts[1:])
    skipped = [*splits.skipped, *(reason for row, reason in decoded.failures.items() if is_new[row])]
    return LabelledData(Index(examples)), replace(
        splits, train=train, validation=validation, calibration=calibration, test=test, skipped=skipped
    )


def _visits_and_days(examples: list[Example], decoded: Decoded, rows: Integers) -> tuple[Integers, Integers]:
    """Of these rows. A copy of a labelled frame ties that frame to its neighbours on the card."""
    items, thumbnails = np.arange(len(rows)), decoded.thumbnails[rows]
    one_class = np.zeros(len(rows), np.int64)
    visits = days = near_duplicates(thumbnails, one_class)[0]
    if found := find_visits([examples[row] for row in rows.tolist()], thumbnails, one_class):
        is_alone = np.bincount(found.visits)[found.visits] == 1
        visits = days = join(found.visits, items, np.where(is_alone, visits, items))
        # Without dates, a whole card may be one unbroken run of numbers.
        if "capture times" in found.evidence:
            days = join(visits, items, found.days)
    copies = first_with_key(as_numbers(decoded.fingerprints[rows]).tolist())
    return visits, join(days, items, copies)
