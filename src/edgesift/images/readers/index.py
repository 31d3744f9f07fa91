"""What every layout of labelled data is read into: a list of examples, nothing decoded."""

import unicodedata
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from edgesift.images.types import Pixels


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    CALIBRATION = 2
    TEST = 3


PART_NAMES = {
    **dict.fromkeys(["train", "training"], Part.TRAIN),
    **dict.fromkeys(["val", "valid", "validation"], Part.VALIDATION),
    **dict.fromkeys(["test", "testing"], Part.TEST),
}


class Example(NamedTuple):
    name: str
    """The file's path, or a record's place in a file of many images."""
    label: str
    part: Part = Part.TRAIN
    group: str = ""
    array: Pixels | None = None
    """The image itself, where it has no file of its own."""
    confidence: float = 1
    """Below 1 for a model's guess, which nobody has checked."""
    is_chosen: bool = False
    """Whether it was chosen for checking, and so is no fair sample."""

    @property
    def source(self) -> str | Pixels:
        return self.name if self.array is None else self.array


@dataclass
class Index:
    examples: list[Example] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def class_name(text: str) -> str:
    """One spelling for a name, whichever system wrote it. Bytes that are no UTF-8 become escapes."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text.strip()) or text
