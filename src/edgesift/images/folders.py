"""A folder for each class, alone or under train/, val/ and test/."""

import os
from pathlib import Path

from edgesift.errors import DataError
from edgesift.images.index import PART_NAMES, Example, Index, Part, class_name
from edgesift.images.pixels import shown
from edgesift.images.walk import entries, images_under, is_folder, is_image


def read_folders(root: Path) -> Index:
    index = Index()
    folders = _subfolders(str(root), index)
    parts = _split_folders(root, folders)
    if parts:
        for folder in parts:
            _add_classes(index, _subfolders(folder.path, index), PART_NAMES[folder.name.lower()], folder.path)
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


def _split_folders(root: Path, folders: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """The folders, if they are splits. Beside bus/ and car/, a train/ with images of its own is a class."""
    named = [folder for folder in folders if folder.name.lower() in PART_NAMES]
    others = [folder for folder in folders if folder not in named]
    if not others:
        return named
    for folder in named:
        if not any(map(is_image, entries(folder.path))):
            raise DataError(
                f"{shown(root)} holds {folder.name!r}, which looks like a split, beside {others[0].name!r}, "
                "which looks like a class: move or rename one of them"
            )
    return []


def _add_classes(index: Index, folders: list[os.DirEntry[str]], part: Part, parent: str) -> None:
    above = frozenset([os.path.realpath(parent)])
    for folder in folders:
        label = class_name(folder.name)
        index.examples += (Example(path, label, part) for path in images_under(folder.path, above))
