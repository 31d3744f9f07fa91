"""What is slow to work out and the same every time, kept in the user's cache folder."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from edgesift.errors import EdgesiftError
from edgesift.files import cache_folder

_WAIT_SECONDS = 60


class Cache:
    """Bytes by key, which threads and other processes may share."""

    def __init__(self) -> None:
        self._path, self._lock = ":memory:", threading.Lock()
        if folder := cache_folder():
            folder.mkdir(parents=True, exist_ok=True)
            # It holds tiny copies of the frames.
            (folder / "labelling.sqlite").touch(0o600)
            self._path = str(folder / "labelling.sqlite")
        self._database = sqlite3.connect(self._path, _WAIT_SECONDS, check_same_thread=False)
        with self._transaction() as database:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, key: bytes) -> bytes | None:
        with self._transaction() as database:
            found = database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return found[0] if found else None

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        with self._transaction() as database:
            database.executemany("REPLACE INTO entries VALUES (?, ?)", entries.items())

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise EdgesiftError(
                f"cannot use the cache {self._path} ({error}); it is safe to delete"
            ) from None


def key_of(*parts: object) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()[:16]


def version_of(path: str | os.PathLike[str]) -> tuple[object, ...]:
    """It changes whenever the file does."""
    stat = os.stat(path)  # noqa: PTH116 - a Path for each frame is slow
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
