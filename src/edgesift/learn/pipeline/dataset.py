"""Reading and splitting labelled images, with progress and notes on standard error."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from edgesift.errors import EdgesiftError
from edgesift.images import LabelledData, Splits
from edgesift.images.split.holdout import USUAL_VALIDATION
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
    for reason in splits.skipped[:_SKIPPED_TO_NAME]:
        note(f"skipped {reason}")
    if splits.skipped:
        note(f"skipped {len(splits.skipped):,} in all")
    note(splits.method)
    return splits


def note_unlearnable(splits: Splits) -> None:
    classes = splits.train.classes
    for label in sorted(set(range(len(classes))) - set(splits.train.labels.tolist())):
        note(f"the class {classes[label]!r} has no training images, so the model will not learn it")
