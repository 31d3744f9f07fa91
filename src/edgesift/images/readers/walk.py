"""Finding the images and videos in folders as people keep them."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from edgesift.errors import DataError
from edgesift.images.decode.formats import SIGNATURE_BYTES, format_of, has_image_suffix, has_video_suffix
from edgesift.images.decode.pixels import shown

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "lost+found", "thumbs.db"}


def image_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Named files as they are, but for videos, and the images under each named folder in sorted order.

    A folder that cannot be read comes as if it were a file, so that it fails in its turn and stops no other.
    """
    for path in paths:
        if path.is_dir():
            yield from map(Path, images_under(str(path), strict=False))
        elif not has_video_suffix(path.name):
            yield path


def video_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The named videos, and those under each named folder in sorted order. Their names tell them."""
    for path in paths:
        found = files_under(str(path), bool) if path.is_dir() else [str(path)]
        yield from map(Path, filter(has_video_suffix, found))


def images_under(folder: str, above: frozenset[str] = frozenset(), strict: bool = True) -> Iterator[str]:
    return files_under(folder, is_image, above, strict)


def files_under(
    folder: str,
    is_wanted: Callable[[os.DirEntry[str]], bool],
    above: frozenset[str] = frozenset(),
    strict: bool = False,
) -> Iterator[str]:
    """Follows links, except one that leads back to a folder in `above`."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        found = entries(folder)
    except DataError:
        if strict:
            raise
        yield folder
        return
    for entry in found:
        if is_folder(entry):
            yield from files_under(entry.path, is_wanted, above | {real}, strict)
        elif is_wanted(entry):
            yield entry.path


def entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder's content by name, without hidden files and what operating systems leave behind."""
    try:
        with os.scandir(folder) as found:
            kept = [
                entry for entry in found if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_FILES
            ]
    except OSError as error:
        raise DataError(f"cannot read {shown(folder)}: {error.strerror}") from None
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def is_image(entry: os.DirEntry[str]) -> bool:
    """By name, so that a damaged image or a broken link is reported later, or else by content."""
    try:
        if has_image_suffix(entry.name):
            return entry.is_file() or (entry.is_symlink() and not Path(entry).exists())
        # A Motion JPEG video starts like a photo.
        if not entry.is_file() or has_video_suffix(entry.name):
            return False
        with Path(entry).open("rb") as file:
            # Camera raw files start like TIFF, but Pillow would read only their thumbnails.
            return format_of(file.read(SIGNATURE_BYTES)) not in (None, "TIFF")
    except OSError:
        return False
