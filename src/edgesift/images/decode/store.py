"""Decoding a whole set once, into memory or, if it is large, into a memory-mapped file."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from edgesift.errors import DataError
from edgesift.files import cache_folder
from edgesift.images.decode.batch import Decoded
from edgesift.images.decode.workers import decode_in_order
from edgesift.images.types import Pixels, Progress
from edgesift.preprocessing import Preprocessing

MAX_BYTES_IN_MEMORY = 2**28


def decode_all(sources: list[str | Pixels], settings: Preprocessing, progress: Progress | None) -> Decoded:
    thumbnails: list[Pixels] = []
    fingerprints: list[Pixels] = []
    failures: dict[int, str] = {}

    def images() -> Iterator[Pixels]:
        done = 0
        for batch in decoded:
            thumbnails.append(batch.thumbnails)
            fingerprints.append(batch.fingerprints)
            failures.update({done + position: reason for position, reason in batch.failures.items()})
            done += len(batch.pixels)
            if progress:
                progress(done, len(sources))
            yield from batch.pixels

    shape = (len(sources), *settings.shape)
    with closing(decode_in_order(sources, settings)) as decoded:
        if math.prod(shape) <= MAX_BYTES_IN_MEMORY:
            pixels = np.fromiter(images(), (np.uint8, settings.shape), len(sources))
        else:
            pixels = _on_disk(images(), shape)
    return Decoded(pixels, np.concatenate(thumbnails), np.concatenate(fingerprints), failures)


def _on_disk(images: Iterator[Pixels], shape: tuple[int, ...]) -> Pixels:
    """The file has no name, so it is never stale, nobody else can open it, and it ends with the process.

    It is written with plain writes, since a full disk under a mapping would kill the process.
    """
    folder, needed = _folder(), math.prod(shape)
    problem = f"cannot keep {needed / 1e9:.1f} GB of decoded images in {folder}"
    advice = "make room there or set XDG_CACHE_HOME to another folder"
    try:
        if (free := shutil.disk_usage(folder).free) < needed:
            raise DataError(f"{problem}, which has {free / 1e9:.1f} GB free: {advice}")
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(image.data for image in images)
            file.flush()
            return np.asarray(np.memmap(file, np.uint8, "r", shape=shape))
    except OSError as error:
        raise DataError(f"{problem} ({error.strerror}): {advice}") from None


def _folder() -> Path:
    """The user's cache folder if there can be one, since /tmp is often held in memory."""
    if folder := cache_folder():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            return folder
    return Path(tempfile.gettempdir())
