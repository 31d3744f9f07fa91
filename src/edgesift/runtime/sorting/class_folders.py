"""Copying files into a folder for each class. Nothing that is there already is replaced."""

import filecmp
import hashlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.files import write_folder
from edgesift.model import Model
from edgesift.runtime.classifier import Prediction

# What some file system refuses, or what would hide a folder or lead out of it.
_UNSAFE = re.compile(
    r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]\Z|^\Z|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|\Z))', re.I
)
_LONGEST_NAME_BYTES = 200


class ClassFolders:
    def __init__(self, root: Path, model: Model) -> None:
        write_folder(root, {})
        self._folders = {label: root / name for label, name in folder_names(model.classes).items()}
        index = model.background_index
        self._background = None if index is None else model.classes[index]

    def add(self, file: Path, predictions: Sequence[Prediction]) -> list[Path]:
        """Copy a photo, or a video by the predictions for its frames, and give the copies."""
        return [_copy_into(self._folders[label], file) for label in self._labels(predictions)]

    def _labels(self, predictions: Sequence[Prediction]) -> list[str]:
        """An animal may be in one frame of many, so the usual scene must not outvote it."""
        votes: dict[str, float] = defaultdict(float)
        for each in predictions:
            votes[each.label] += each.confidence
        if self._background is None:  # Any class may be the usual scene.
            return list(votes)
        votes.pop(self._background, None)
        return [max(votes, key=votes.__getitem__, default=self._background)]


def folder_names(classes: Sequence[str]) -> dict[str, str]:
    """Each its own, even where the file system ignores case."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for label in classes:
        name = safe = _UNSAFE.sub("_", _shortened(label))
        numbers = count(2)
        while name.casefold() in taken:
            name = f"{safe} ({next(numbers)})"
        names[label] = name
        taken.add(name.casefold())
    return names


def _shortened(text: str) -> str:
    return text.encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _copy_into(folder: Path, file: Path) -> Path:
    try:
        folder.mkdir(exist_ok=True)
        return next(path for name in _names(file) if _holds_copy(path := folder / name, file))
    except OSError as error:
        raise EdgesiftError(f"cannot copy {file} into {folder}: {error.strerror}") from None


def _names(file: Path) -> Iterator[str]:
    """Cards use the same names again. A running number would cost a comparison with every earlier file."""
    yield file.name
    with file.open("rb") as source:
        stem = f"{_shortened(file.stem)}_{hashlib.file_digest(source, 'sha256').hexdigest()[:8]}"
    yield stem + file.suffix
    yield from (f"{stem}_{number}{file.suffix}" for number in count(2))


def _holds_copy(path: Path, file: Path) -> bool:
    """Whether the path has the file's bytes, once they are copied there if it is free."""
    if os.path.lexists(path):
        return path.is_file() and filecmp.cmp(file, path, shallow=False)
    # Under a hidden name first, so that a full disk or Ctrl-C leaves no half of a photo.
    partial = path.with_name(f".edgesift-{os.getpid()}.tmp")
    try:
        shutil.copyfile(file, partial)
        status = file.stat()
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        path.touch(exist_ok=False)
        partial.replace(path)
    except FileExistsError:  # Another command took the name meanwhile.
        return False
    finally:
        partial.unlink(missing_ok=True)
    return True
