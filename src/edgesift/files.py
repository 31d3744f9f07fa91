"""Where files may be written, and writing them so that a crash leaves the old content or the new."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from edgesift.errors import EdgesiftError


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path`, synced to disk, if the block ends without an error."""
    path = path.resolve()
    temporary = _temporary_beside(path)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make the folder if need be, and replace these files in it. Its other files stay."""
    if folder.exists() and not folder.is_dir():
        raise EdgesiftError(f"cannot write into {folder}: it is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        check_writable(folder / name)
    for name, data in files.items():
        with replacing(folder / name) as file:
            file.write(data)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_writable(path: Path, *inputs: str | os.PathLike[str]) -> None:
    """Refuse an output path now, before the long work that would fill it. It must be none of the inputs."""
    try:
        if path.exists() and any(_is_same(path, source) for source in inputs):
            raise EdgesiftError(f"cannot write {path}: it is one of the inputs")
        if path.exists() and not path.is_file():
            raise EdgesiftError(f"cannot write {path}: it is a folder or a device, not a file")
        probe = _temporary_beside(path.resolve())
        probe.touch(exist_ok=False)
        probe.unlink()
    except FileNotFoundError:
        raise EdgesiftError(f"cannot write {path}: its folder does not exist") from None
    except OSError as error:
        raise EdgesiftError(f"cannot write {path}: {error.strerror}") from None


def cache_folder() -> Path | None:
    """None for a user with no home, as a service or a container often has."""
    with suppress(RuntimeError):
        # Older versions of platformdirs leave the ~ in place.
        if (folder := platformdirs.user_cache_path("edgesift")).is_absolute():
            return folder
    return None


def _is_same(path: Path, other: str | os.PathLike[str]) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):  # Such as a recipe's or a network's name, which is no file.
        return False


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".edgesift-{secrets.token_hex(6)}.tmp")
