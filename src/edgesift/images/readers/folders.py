"""A folder for each class, alone or under train/, val/ and test/."""

import os
import re
from pathlib import Path

from edgesift.errors import DataError
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.index import PART_NAMES, Example, Index, Part, class_name
from edgesift.images.readers.walk import entries, images_under, is_folder, is_image


def read_folders(root: Path) -> Index:
    index = Index()
    folders = _subfolders(str(root), index)
    parts = _split_folders(root, folders)
    if parts:
        for folder, part in parts.items():
            _add_classes(index, _subfolders(folder, index), part, folder)
    else:
        _add_classes(index, folders, Part.TRAIN, str(root))
    if index.skipped and not index.examples:
        raise DataError(
            f"the images in {shown(root)} have no labels: put each in a subfolder named after its class, "
            "or name a CSV file of paths and labels"
        )
    return index


def _subfolders(parent: str, index: Index) -> list[os.DirEntry[str]]:
    """The folders that hold images. Images beside them have no label, and are noted as skipped."""
    folders = []
    for entry in entries(parent):
        if is_folder(entry):
            if any(images_under(entry.path, frozenset([os.path.realpath(parent)]))):
                folders.append(entry)
        elif is_image(entry):
            index.skipped.append(f"{shown(entry.path)}: not in a class folder")
    return folders


def _split_folders(root: Path, folders: list[os.DirEntry[str]]) -> dict[str, Part]:
    """The folders, if they are splits. Beside bus/ and car/, a train/ with images of its own is a class."""
    parts = {folder.path: part for folder in folders if (part := _part_of(folder)) is not None}
    others = [folder for folder in folders if folder.path not in parts]
    if not others:
        return parts
    for folder in folders:
        if folder.name.lower() in PART_NAMES and not _holds_images(folder):
            raise DataError(
                f"{shown(root)} holds {folder.name!r}, which looks like a split, beside {others[0].name!r}, "
                "which looks like a class: move or rename one of them"
            )
    return {}


def _part_of(folder: os.DirEntry[str]) -> Part | None:
    """Such as train/, or training_set/ if it holds only folders: "steam train" may be a class."""
    name = folder.name.lower()
    words = [word for word in re.split(r"[\W_]", name) if word in PART_NAMES]
    if name in PART_NAMES or (len(words) == 1 and not _holds_images(folder)):
        return PART_NAMES[words[0]]
    return None


def _holds_images(folder: os.DirEntry[str]) -> bool:
    return any(map(is_image, entries(folder.path)))


def _add_classes(index: Index, folders: list[os.DirEntry[str]], part: Part, parent: str) -> None:
    above = frozenset([os.path.realpath(parent)])
    for folder in folders:
        label = class_name(folder.name)
        index.examples += (Example(path, label, part) for path in images_under(folder.path, above))
