"""From an index to decoded images: the four splits, or the images to evaluate on."""

import numpy as np
from numpy.typing import NDArray

from edgesift.errors import DataError
from edgesift.images.cache import decode_all
from edgesift.images.duplicates import near_duplicates
from edgesift.images.graph import first_equal, join, shared
from edgesift.images.holdout import hold_out
from edgesift.images.index import Index, Part, Progress
from edgesift.images.labelled import Integers, LabelledImages, Splits, as_numbers
from edgesift.images.pixels import shown
from edgesift.preprocessing import Preprocessing


class DecodedSet:
    """The usable images of an index. Whatever is left out gets a line in `skipped`."""

    def __init__(
        self, index: Index, classes: tuple[str, ...], settings: Preprocessing, progress: Progress | None
    ) -> None:
        examples = self._examples = index.examples
        decoded = decode_all([example.source for example in examples], settings, progress)
        if len(decoded.failures) == len(examples):
            raise DataError(f"no image can be read; the first is {decoded.failures[0]}")
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[example.label] for example in examples], np.int64)
        self._rows = np.arange(len(examples))
        names = [example.name for example in examples]
        self._all = LabelledImages(classes, labels, decoded.fingerprints, decoded.pixels, self._rows, names)
        self._thumbnails = decoded.thumbnails
        self._parts = np.array([example.part for example in examples], np.int64)
        self._keys = as_numbers(decoded.fingerprints)
        self.skipped = [*index.skipped, *decoded.failures.values()]
        self._rows = np.delete(self._rows, list(decoded.failures))
        self._leave_out_contradictions()

    @property
    def images(self) -> LabelledImages:
        return self._all.subset(self._rows)

    def split(self, seed: int, most_validation: int) -> Splits:
        # In order of content, so that renaming or moving files changes nothing.
        self._rows = self._rows[np.argsort(self._keys[self._rows], kind="stable")]
        given, parts = self._given_groups(), self._parts[self._rows]
        clear, likely = near_duplicates(self._thumbnails[self._rows], self._all.labels[self._rows])

        def tied_to(part: Part) -> NDArray[np.bool_]:
            """Only clear cases override the user's own split. In ours, grouping too much costs little."""
            tied: NDArray[np.bool_] = shared(given, parts == part) | shared(clear, parts == part)
            return tied

        parts[(parts == Part.TRAIN) & tied_to(Part.VALIDATION)] = Part.VALIDATION
        leaks = (parts != Part.TEST) & tied_to(Part.TEST)
        self._leave_out(leaks, "a copy or near-duplicate of a test image, or in the same group as one")
        images, groups, parts = self.images, _merged(given, clear, likely)[~leaks], parts[~leaks]
        trained = np.unique(images.labels[parts == Part.TRAIN])
        if len(trained) < 2:
            found = f"only {images.classes[trained[0]]!r} has" if len(trained) else "no class has"
            cause = f" ({len(self.skipped)} left out, such as {self.skipped[-1]})" if self.skipped else ""
            raise DataError(f"training needs at least 2 classes, but {found} usable training images{cause}")
        parts = hold_out(parts, images.labels, groups, self._keys[self._rows], seed, most_validation)
        if empty := [part.name.lower() for part in Part if part not in parts]:
            raise DataError(
                f"too few different images to keep some for {' and '.join(empty)}: the {len(images)} images "
                f"form {len(np.unique(groups))} groups, and a group or burst is never divided"
            )
        train, validation, calibration, test = (images.subset(parts == part) for part in Part)
        return Splits(train, validation, calibration, test, self.skipped)

    def _given_groups(self) -> Integers:
        """Ties together exact copies, and the images that the data puts in one group."""
        names = (self._examples[row].group for row in self._rows.tolist())
        firsts: dict[str, int] = {}
        named = np.array([firsts.setdefault(name, at) if name else at for at, name in enumerate(names)])
        return join(first_equal(self._keys[self._rows]), np.arange(len(named)), named)

    def _leave_out_contradictions(self) -> None:
        """One of a photo's two labels is wrong, and nothing says which. A given test set stays whole."""
        open_to_doubt = self._parts[self._rows] != Part.TEST
        rows = self._rows[open_to_doubt]
        copies, labels = first_equal(self._keys[rows]), self._all.labels[rows]
        contradicted = np.zeros(len(self._rows), bool)
        contradicted[open_to_doubt] = shared(copies, labels != labels[copies])
        self._leave_out(contradicted, "the same image also has another label")
        if len(self._rows) == 0:
            raise DataError(f"every image has two labels, such as {shown(self._examples[rows[0]].name)}")

    def _leave_out(self, unwanted: NDArray[np.bool_], reason: str) -> None:
        self.skipped += (
            f"{shown(self._examples[row].name)}: {reason}" for row in np.sort(self._rows[unwanted])
        )
        self._rows = self._rows[~unwanted]


def _merged(given: Integers, *near: Integers) -> Integers:
    """Adds each level of near-duplicates, except where chance likenesses would chain large groups."""
    groups = given
    for level in near:
        joined = join(groups, np.arange(len(level)), level)
        largest = max(len(level) // 4, 2 * np.bincount(level).max())
        groups = np.where(np.bincount(joined)[joined] <= largest, joined, groups)
    return groups
