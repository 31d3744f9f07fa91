"""Paths as the page prints them: without the folders above the data, since pages get passed around."""

import os
from collections.abc import Callable
from itertools import filterfalse

from edgesift.images import LabelledImages


def short_paths(images: LabelledImages, folder: str | os.PathLike[str] | None) -> Callable[[int], str]:
    """From an image's index to its path below `folder`. Those elsewhere lose the folders that they share."""

    def full(index: int) -> str:
        return os.path.abspath(images.name(index))  # noqa: PTH100 - links stay as the user knows them

    prefix = "" if folder is None else os.path.join(os.path.abspath(folder), "")  # noqa: PTH100, PTH118

    def is_inside(path: str) -> bool:
        return folder is not None and path.startswith(prefix)

    elsewhere = list(filterfalse(is_inside, map(full, range(len(images)))))
    # `commonpath` refuses an empty list, and paths on different drives.
    shared = os.path.commonprefix(elsewhere).rfind(os.sep) + 1  # noqa: RUF071

    def short(index: int) -> str:
        path = full(index)
        return path[len(prefix) if is_inside(path) else shared :]

    return short
