"""Decoded images with their labels."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgesift.errors import DataError
from edgesift.images.types import Integers, Pixels

FINGERPRINT_BYTES = 5

Selection: TypeAlias = NDArray[Any] | Sequence[int] | slice


def fingerprint(content: Iterable[bytes]) -> bytes:
    """The start of the SHA-256 of a file or an array's values. Model files store it: never change it."""
    digest = hashlib.sha256()
    for block in content:
        digest.update(block)
    return digest.digest()[:FINGERPRINT_BYTES]


def as_rows(fingerprints: Iterable[bytes]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, FINGERPRINT_BYTES)


def as_numbers(fingerprints: NDArray[np.uint8]) -> Integers:
    return fingerprints.astype(np.int64) @ (256 ** np.arange(FINGERPRINT_BYTES, dtype=np.int64))


@dataclass(frozen=True, eq=False, repr=False)
class LabelledImages:
    """Rows of one store of pixels, which may be a memory-mapped file. Subsets share the store."""

    classes: tuple[str, ...]
    labels: Integers
    fingerprints: NDArray[np.uint8]
    _store: Pixels
    _rows: Integers
    _names: Sequence[str] | None = None
    _visits: Integers | None = None
    _confidence: NDArray[np.float32] | None = None

    @classmethod
    def from_arrays(cls, pixels: Pixels, labels: ArrayLike, classes: Sequence[str]) -> Self:
        """From uint8 (N, H, W, C) pixels, which are not copied, and N positions in `classes`."""
        labels = np.asarray(labels)
        if pixels.dtype != np.uint8 or pixels.ndim != 4:
            raise DataError(f"pixels must be uint8 (N, H, W, C), not {pixels.dtype} {pixels.shape}")
        if labels.shape != (len(pixels),):
            raise DataError(f"{len(pixels)} images need as many labels, not an array of {labels.shape}")
        if not np.isin(labels, np.arange(len(classes))).all():
            raise DataError(f"labels must be whole numbers from 0 to {len(classes) - 1}")
        fingerprints = as_rows(fingerprint([image.tobytes()]) for image in pixels)
        return cls(tuple(classes), labels.astype(np.int64), fingerprints, pixels, np.arange(len(pixels)))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def visits(self) -> Integers:
        """A number for each image, shared by those of one visit, burst or group."""
        return self._rows if self._visits is None else self._visits[self._rows]

    @property
    def confidence(self) -> NDArray[np.float32]:
        """1 for each checked label, and less for a model's guess. Only a training split has guesses."""
        return np.ones(len(self), np.float32) if self._confidence is None else self._confidence[self._rows]

    def labelled(self) -> Self:
        """Without those whose confidence is 0, whose labels mean nothing."""
        return self.subset(self.confidence > 0)

    def pixels(self, which: Selection) -> Pixels:
        """A new uint8 (n, H, W, C) array of the chosen images."""
        return self._store[self._rows[which]]

    def name(self, index: int) -> str:
        """An image's file or record, or else its row in the array that it came from."""
        row = int(self._rows[index])
        return f"image {row}" if self._names is None else self._names[row]

    def subset(self, which: Selection) -> Self:
        return replace(
            self, labels=self.labels[which], fingerprints=self.fingerprints[which], _rows=self._rows[which]
        )

    def batches(self, size: int) -> Iterator[Self]:
        return (self.subset(slice(start, start + size)) for start in range(0, len(self), size))

    def spread(self, count: int) -> Self:
        """At most `count` images from all over the set, the same ones every time."""
        return self.subset(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def seen_in(self, fingerprints: NDArray[np.uint8] | None) -> NDArray[np.bool_]:
        """Which of the images are among `fingerprints`, such as a model's `seen`."""
        if fingerprints is None or len(fingerprints) == 0:
            return np.zeros(len(self), bool)
        if fingerprints.shape[1:] != (FINGERPRINT_BYTES,):
            raise DataError(
                f"fingerprints must be rows of {FINGERPRINT_BYTES} bytes, not {fingerprints.shape}"
            )
        return np.isin(as_numbers(self.fingerprints), as_numbers(fingerprints))


@dataclass(frozen=True, eq=False)
class Splits:
    """With few checked labels among a model's guesses, any but `train` may be empty."""

    train: LabelledImages
    """Fits weights."""
    validation: LabelledImages
    """Fits temperatures and makes every choice."""
    calibration: LabelledImages
    """Only sets the finished model's thresholds."""
    test: LabelledImages
    """Only reports."""
    skipped: list[str]
    """A line for each image that was left out, with the reason."""
    method: str = ""
    """How the images were divided, in a line."""
    has_order: bool = False
    """Whether they are frames in a known order of time, as a camera's are."""

    def with_validation(self) -> Self:
        """For work that cannot do without it: if it is empty, it takes half of the calibration visits."""
        if len(self.validation):
            return self
        visits = self.calibration.visits
        moves = np.isin(visits, np.unique(visits)[1::2])
        if not moves.any():
            raise DataError("too few labels are checked to compare models: check more, or use train")
        return replace(
            self, validation=self.calibration.subset(moves), calibration=self.calibration.subset(~moves)
        )

    @property
    def fingerprints(self) -> NDArray[np.uint8]:
        """Those of the images that shape a model, for `Model.seen`."""
        return np.concatenate([part.fingerprints for part in (self.train, self.validation, self.calibration)])
