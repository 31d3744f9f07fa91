"""Labelled data on disk, in any of its layouts.

The modules that read and split it are imported on first use, since serving needs only `preprocess`.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from edgesift.errors import DataError, ImageError
from edgesift.images.decode.formats import open_image
from edgesift.images.decode.pixels import preprocess, reading, shown, upright_size
from edgesift.images.labelled import LabelledImages, Splits
from edgesift.images.readers.index import Example, Index, Part
from edgesift.images.split.holdout import USUAL_VALIDATION
from edgesift.images.types import Progress
from edgesift.preprocessing import Preprocessing

_SAMPLE = 48
_GREY_TOLERANCE = 2  # Lossy formats leave a trace of colour in a grey picture.


class LabelledData:
    """A list of images and their labels. Nothing is decoded until a method needs pixels."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.classes = tuple(sorted({example.label for example in index.examples}))
        _check_spelling(self.classes)

    def __len__(self) -> int:
        return len(self._index.examples)

    def typical_shape(self) -> tuple[int, int, Literal[1, 3]]:
        """The median height and width of a sample of the non-test images, and 1 channel if all are grey."""
        examples = [each for each in self._index.examples if each.part != Part.TEST] or self._index.examples
        each_class = {example.label: example for example in examples}
        sample = [*_spread(examples), *_spread(list(each_class.values()))]
        sizes, problems, grey = [], [], True
        for example in sample:
            try:
                sizes.append(_size(example))
                grey = grey and _is_grey(example)
            except ImageError as error:
                problems.append(error)
        if not sizes:
            raise DataError(f"no image of a sample can be read; the first is {problems[0]}")
        height, width = np.sort(sizes, axis=0)[len(sizes) // 2].tolist()
        return height, width, 1 if grey else 3

    def split(
        self,
        settings: Preprocessing,
        seed: int = 0,
        progress: Progress | None = None,
        most_validation: int = USUAL_VALIDATION,
    ) -> Splits:
        """Decode everything and divide it into four splits, the same ones for the same images and seed."""
        from edgesift.images.split.splits import DecodedSet

        if len(self.classes) < 2:
            raise DataError(f"training needs at least 2 classes, but the only one is {self.classes[0]!r}")
        return DecodedSet(self._index, self.classes, settings, progress).split(seed, most_validation)

    def decoded_again(
        self, splits: Splits, settings: Preprocessing, progress: Progress | None = None
    ) -> Splits:
        """The very images of an earlier `split`, with other settings. A new split could differ."""
        from edgesift.images.decode.store import decode_all

        decoded = decode_all([example.source for example in self._index.examples], settings, progress)
        parts = [splits.train, splits.validation, splits.calibration, splits.test]
        if any((decoded.fingerprints[part._rows] != part.fingerprints).any() for part in parts):
            raise DataError("some images have changed since they were first read")
        train, validation, calibration, test = (replace(part, _store=decoded.pixels) for part in parts)
        return replace(splits, train=train, validation=validation, calibration=calibration, test=test)

    def for_evaluation(
        self, settings: Preprocessing, progress: Progress | None = None
    ) -> tuple[LabelledImages, list[str]]:
        """The checked images, of the test split if the data has one, and lines on what is left out."""
        from edgesift.images.split.splits import DecodedSet

        checked = [example for example in self._index.examples if example.confidence == 1]
        if not checked:
            raise DataError("no label is checked, and a model's guesses can test nothing: check some first")
        examples = [example for example in checked if example.part == Part.TEST] or checked
        index = Index(examples, [*self._index.skipped, *_unchecked(len(self) - len(checked), examples)])
        decoded = DecodedSet(index, self.classes, settings, progress)
        return decoded.for_evaluation(), decoded.skipped


def open_data(path: str | os.PathLike[str]) -> LabelledData:
    """Index class folders, a CSV file of paths and labels, or a folder of MNIST or CIFAR files."""
    from edgesift.images.readers.csv import read_table
    from edgesift.images.readers.folders import read_folders
    from edgesift.images.readers.mnist_cifar import read_records

    path = Path(path)
    try:
        index = (read_records(path) or read_folders(path)) if path.is_dir() else read_table(path)
    except FileNotFoundError as error:
        raise DataError(f"{shown(error.filename)} does not exist") from None
    except OSError as error:
        raise DataError(f"cannot read {shown(error.filename or path)}: {error.strerror}") from None
    if not index.examples:
        cause = f" ({index.skipped[0]})" if index.skipped else ""
        raise DataError(f"{shown(path)} holds no labelled images{cause}")
    return LabelledData(index)


def _check_spelling(classes: tuple[str, ...]) -> None:
    """Cat and cat are a typo that would split a class in two. A and a may well be two classes."""
    first: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and (other := first.setdefault(name.lower(), name)) != name:
            raise DataError(f"the classes {other!r} and {name!r} differ only in letter case: rename one")


def _unchecked(count: int, checked: list[Example]) -> list[str]:
    line = f"{count:,} rows that nobody has checked"
    if any(example.is_chosen for example in checked):
        line += "; some of the others were chosen for being hard, so the figures may be too low"
    return [line] if count else []


def _spread(examples: list[Example]) -> list[Example]:
    return examples[:: -(-len(examples) // _SAMPLE)]


def _size(example: Example) -> tuple[int, ...]:
    if example.array is not None:
        return example.array.shape[:2]
    with reading(example.name) as file:
        return upright_size(open_image(file))[::-1]


def _is_grey(example: Example) -> bool:
    return bool(np.ptp(preprocess(example.source, Preprocessing(32, 32)), axis=2).max() <= _GREY_TOLERANCE)
