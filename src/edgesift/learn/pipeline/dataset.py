"""Reading and splitting labelled images, with progress and notes on standard error."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from edgesift.errors import EdgesiftError
from edgesift.images import LabelledData, Splits
from edgesift.images.split.holdout import USUAL_VALIDATION
from edgesift.images.unlabelled import with_unlabelled
from edgesift.learn.engine.progress import ProgressBar, note
from edgesift.preprocessing import Preprocessing

MAX_SEED = 2**32 - 1
_SKIPPED_TO_NAME = 10


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise EdgesiftError(f"the seed must be 0 to {MAX_SEED}, not {seed}")


@contextmanager
def reading_progress() -> Iterator[Callable[[int, int], None]]:
    with closing(ProgressBar("reading")) as bar:
        yield lambda done, total: bar.show(done / total, f"{done:,} images")


def read_splits(
    data: LabelledData, preprocessing: Preprocessing, seed: int, most_validation: int = USUAL_VALIDATION
) -> Splits:
    with reading_progress() as progress:
        splits = data.split(preprocessing, seed, progress, most_validation)
    _note_skipped(splits.skipped)
    note(splits.method)
    return splits


def note_unlearnable(splits: Splits) -> None:
    classes = splits.train.classes
    for label in sorted(set(range(len(classes))) - set(splits.train.labels.tolist())):
        note(f"the class {classes[label]!r} has no training images, so the model will not learn it")


class Dataset:
    """One set of splits, decoded at whichever input sizes are asked for."""

    def __init__(self, data: LabelledData, preprocessing: Preprocessing, splits: Splits) -> None:
        self._data, self._decoded = data, {preprocessing: splits}

    def at(self, preprocessing: Preprocessing) -> Splits:
        if preprocessing not in self._decoded:
            first = next(iter(self._decoded.values()))
            with reading_progress() as progress:
                self._decoded[preprocessing] = self._data.decoded_again(first, preprocessing, progress)
        return self._decoded[preprocessing]

    def with_unlabelled(self, files: list[str], preprocessing: Preprocessing) -> "Dataset":
        """It keeps no other size."""
        if not files:
            return Dataset(self._data, preprocessing, self.at(preprocessing))
        before = next(iter(self._decoded.values()))
        with reading_progress() as progress:
            data, splits = with_unlabelled(self._data, before, files, preprocessing, progress)
        _note_skipped(splits.skipped[len(before.skipped) :])
        added = len(splits.train) - len(before.train)
        others = "; the others are copies, unreadable or from held-out visits" if added < len(files) else ""
        note(f"{added:,} of {len(files):,} unlabelled images can teach{others}")
        return Dataset(data, preprocessing, splits)


def _note_skipped(reasons: list[str]) -> None:
    for reason in reasons[:_SKIPPED_TO_NAME]:
        note(f"skipped {reason}")
    if reasons:
        note(f"skipped {len(reasons):,} in all")
