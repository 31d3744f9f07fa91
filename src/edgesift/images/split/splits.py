"""From an index to decoded images: four splits with no leakage between them, or the images to evaluate on."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgesift.errors import DataError
from edgesift.images.decode.pixels import shown
from edgesift.images.decode.store import decode_all
from edgesift.images.labelled import LabelledImages, Splits, as_numbers
from edgesift.images.readers.index import Index, Part
from edgesift.images.split.components import first_with_key, join, shared
from edgesift.images.split.duplicates import near_duplicates
from edgesift.images.split.few_checks import has_few_visits, hold_out_few
from edgesift.images.split.holdout import hold_out
from edgesift.images.split.visits import Visits, find_visits
from edgesift.images.types import Integers, Progress
from edgesift.preprocessing import Preprocessing

_PLENTY = 500
"""Fair labels, of which a tenth for each split will do."""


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
        confidence = np.array([example.confidence for example in examples], np.float32)
        self._all = LabelledImages(
            classes, labels, decoded.fingerprints, decoded.pixels, self._rows, names, None, confidence
        )
        self._is_guess = confidence < 1
        self._is_fair = ~self._is_guess & ~np.array([example.is_chosen for example in examples])
        self._thumbnails = decoded.thumbnails
        self._parts = np.array([example.part for example in examples], np.int64)
        self._has_groups = all(example.group for example in examples)
        self._keys = as_numbers(decoded.fingerprints)
        self.skipped = [*index.skipped, *decoded.failures.values()]
        self._rows = np.delete(self._rows, list(decoded.failures))
        self._leave_out_guesses()
        self._leave_out_contradictions()

    def for_evaluation(self) -> LabelledImages:
        rows = self._rows
        *_, levels = self._groups()
        return self._with_visits(levels.visits).subset(rows)

    def split(self, seed: int, most_validation: int) -> Splits:
        given, clear, bursts, levels = self._groups()
        parts = self._parts[self._rows]

        def tied_to(part: Part) -> NDArray[np.bool_]:
            """Only clear cases override the user's own split. In ours, grouping too much costs little."""
            tied: NDArray[np.bool_] = shared(given, parts == part) | shared(clear, parts == part)
            return tied

        parts[(parts == Part.TRAIN) & tied_to(Part.VALIDATION) & self._is_fair[self._rows]] = Part.VALIDATION
        leaks = (parts != Part.TEST) & tied_to(Part.TEST)
        self._leave_out(leaks, "a copy or near-duplicate of a test image, or in the same group as one")
        labels, keys, parts = self._all.labels[self._rows], self._keys[self._rows], parts[~leaks]
        days, visits, pieces, bursts = (level[~leaks] for level in (*levels[:3], bursts))
        trained = np.unique(labels[parts == Part.TRAIN])
        if len(trained) < 2:
            found = f"only {self._all.classes[trained[0]]!r} has" if len(trained) else "no class has"
            cause = f" ({len(self.skipped)} left out, such as {self.skipped[-1]})" if self.skipped else ""
            raise DataError(f"training needs at least 2 classes, but {found} usable training images{cause}")

        all_levels = Visits(days, visits, pieces, levels.evidence)
        divided = partial(self._divided, parts, labels, keys, all_levels, bursts, seed, most_validation)
        is_fair = self._is_fair[self._rows]
        if is_fair.all():
            held, visits, method = divided(is_fair)
            if empty := [part.name.lower() for part in Part if part not in held]:
                raise DataError(
                    f"too few different images to keep some for {' and '.join(empty)}: the {len(labels)} "
                    f"images form {len(np.unique(bursts))} groups, and a group or burst is never divided"
                )
        elif is_fair.sum() >= min(_PLENTY, len(labels) / 2):
            held = parts.copy()
            held[is_fair], visits, method = divided(is_fair)
        else:
            method = "split by visit or burst"
            if levels.evidence and has_few_visits(visits):
                visits, method = pieces, _inside_visits(levels.evidence)
            held = hold_out_few(parts, labels, is_fair, visits, keys, seed)
        is_used = is_fair | (held != Part.TRAIN) | ~np.isin(visits, visits[held != Part.TRAIN])
        images = self._with_visits(visits).subset(self._rows)
        train, validation, calibration, test = (images.subset((held == part) & is_used) for part in Part)
        if not is_fair.all():
            method = _with_guesses(method, train, int((held != Part.TRAIN).sum()))
        return Splits(train, validation, calibration, test, self.skipped, method, bool(levels.evidence))

    def _divided(
        self,
        parts: Integers,
        labels: Integers,
        keys: Integers,
        levels: Visits,
        bursts: Integers,
        seed: int,
        most_validation: int,
        some: NDArray[np.bool_],
    ) -> tuple[Integers, Integers, str]:
        """The parts of `some` images, the groups of all that count as visits, and the method in a line."""
        parts, labels = parts[some], labels[some]

        def divided(*groups: Integers) -> Integers:
            largest, *smaller = (level[some] for level in groups)
            return hold_out(parts, labels, largest, keys[some], seed, most_validation, smaller)

        if not levels.evidence:
            why = "the data names its groups" if self._has_groups else "the images show no order"
            method = f"split at random, since {why}; groups and near-duplicates stay together"
            return divided(bursts), bursts, method
        held = divided(levels.days, levels.visits)
        if _covers_most_classes(held, parts, labels):
            return held, levels.visits, f"split by visit and day, from {_listed(levels.evidence)}"
        held = divided(levels.days, levels.visits, levels.pieces, bursts)
        return held, levels.pieces, _inside_visits(levels.evidence)

    def _groups(self) -> tuple[Integers, Integers, Integers, Visits]:
        """The data's own groups, the clear near-duplicates, the bursts and the visits. It sorts the rows."""
        # In order of content, so that the order of the files changes nothing.
        rows = self._rows = self._rows[np.argsort(self._keys[self._rows], kind="stable")]
        examples = [self._examples[row] for row in rows.tolist()]
        thumbnails, labels = self._thumbnails[rows], self._all.labels[rows]
        items = np.arange(len(rows))
        named = first_with_key(example.group or at for at, example in enumerate(examples))
        given = join(first_with_key(self._keys[rows].tolist()), items, named)
        clear, likely = near_duplicates(thumbnails, labels)
        bursts = _merged(given, clear, likely)
        # Groups that the user gave for every image override what the files suggest.
        found = None if self._has_groups else find_visits(examples, thumbnails, labels)
        if found is None:
            return given, clear, bursts, Visits(bursts, bursts, bursts, ())
        # A fixed camera's frames of different days can be near-duplicates, which must not chain the days.
        is_alone = np.bincount(found.visits)[found.visits] == 1
        ties = np.where(is_alone, bursts, given)
        days, visits, pieces = (
            join(join(level, items, given), items, ties) for level in (found.days, found.visits, found.pieces)
        )
        return given, clear, bursts, Visits(days, visits, pieces, found.evidence)

    def _with_visits(self, visits: Integers) -> LabelledImages:
        by_row = np.zeros(len(self._all), np.int64)
        by_row[self._rows] = visits
        return replace(self._all, _visits=by_row)

    def _leave_out_guesses(self) -> None:
        is_held_out = self._parts[self._rows] != Part.TRAIN
        self._leave_out(self._is_guess[self._rows] & is_held_out, "not checked, so it cannot be held out")
        copies, is_guess = first_with_key(self._keys[self._rows].tolist()), self._is_guess[self._rows]
        self._rows = self._rows[~(is_guess & shared(copies, ~is_guess))]
        if len(self._rows) == 0:
            raise DataError("no label is checked, and no row is for training")

    def _leave_out_contradictions(self) -> None:
        """One of a photo's two labels is wrong, and nothing says which. A given test set stays whole."""
        outside_test = self._parts[self._rows] != Part.TEST
        rows = self._rows[outside_test]
        copies, labels = first_with_key(self._keys[rows].tolist()), self._all.labels[rows]
        contradicted = np.zeros(len(self._rows), bool)
        contradicted[outside_test] = shared(copies, labels != labels[copies])
        self._leave_out(contradicted, "the same image also has another label")
        if len(self._rows) == 0:
            raise DataError(f"every image has two labels, such as {shown(self._examples[rows[0]].name)}")

    def _leave_out(self, unwanted: NDArray[np.bool_], reason: str) -> None:
        self.skipped += (
            f"{shown(self._examples[row].name)}: {reason}" for row in np.sort(self._rows[unwanted])
        )
        self._rows = self._rows[~unwanted]


def _merged(given: Integers, *near: Integers) -> Integers:
    """Adds each level of near-duplicates, except where chance similarities would chain large groups."""
    groups = given
    for level in near:
        joined = join(groups, np.arange(len(level)), level)
        largest = max(len(level) // 4, 2 * np.bincount(level).max())
        groups = np.where(np.bincount(joined)[joined] <= largest, joined, groups)
    return groups


def _covers_most_classes(held: Integers, given: Integers, labels: Integers) -> bool:
    """Whether each split that had to be drawn has over half of the classes that are large enough for it."""
    large = np.bincount(labels) >= 2 * len(Part)
    drawn = (part for part in Part if part not in given)
    return all(
        part in held and large[np.unique(labels[held == part])].sum() > large.sum() / 2 for part in drawn
    )


def _inside_visits(evidence: tuple[str, ...]) -> str:
    return (
        f"split inside visits, since {_listed(evidence)} show too few to hold any out; "
        "frames from more days would give a fairer test"
    )


def _with_guesses(method: str, train: LabelledImages, held_out: int) -> str:
    guesses = f"{np.count_nonzero(train.confidence < 1):,} unchecked labels only teach"
    if held_out:
        return f"{method}; {guesses}, and {held_out:,} checked ones that were picked at random are held out"
    return (
        f"nothing held out; {guesses}. Without checks of frames picked at random, no accuracy can be "
        "measured, and a subscription with a recall forwards every frame"
    )


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]] if names[1:] else names)
