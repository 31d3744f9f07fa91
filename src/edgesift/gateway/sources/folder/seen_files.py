"""The record of which files a watched folder has given, kept so that the files can stay where they are."""

import hashlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from edgesift.errors import EdgesiftError
from edgesift.gateway.state_dir import make_folder

VERSION = 1
DAY = 24 * 3600
REMEMBER_SECONDS = 30 * DAY


class File(NamedTuple):
    """One version of a file. Files sort oldest first."""

    modified_ns: int
    name: str
    """The path below the watched folder."""
    size: int
    inode: int
    changed_ns: int

    @classmethod
    def of(cls, name: str, status: os.stat_result) -> Self:
        return cls(status.st_mtime_ns, name, status.st_size, status.st_ino, status.st_ctime_ns)

    def fingerprints(self) -> list[int]:
        """Either one identifies it: the first outlasts a share's remounting, and the second a rename."""
        texts = (f"{self.modified_ns} {self.size} {place}" for place in (f"/{self.name}", self.inode))
        return [int.from_bytes(hashlib.sha256(os.fsencode(text)).digest()[:8], signed=True) for text in texts]


class SeenFiles:
    """For one thread at a time, though any may close it."""

    def __init__(self, path: Path) -> None:
        make_folder(path.parent, 0o700)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        # Hashes of the files that the last scan found on record, to spare the next scan its queries.
        self._present: set[int] = set()
        self._refreshed = 0.0
        if self._database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            self.close()
            raise EdgesiftError(f"{path} is from a newer release of edgesift")
        # No sync for each file: one that a power cut takes off the record is offered again under its key.
        self._database.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS taken (mark INTEGER PRIMARY KEY, seen INTEGER NOT NULL);
            PRAGMA user_version = {VERSION};
        """)

    def not_taken(self, files: Iterable[File]) -> list[File]:
        """The new ones among all the folder's files. Those long gone from it are forgotten."""
        now = time.time()
        is_refresh = abs(now - self._refreshed) > DAY
        known = set() if is_refresh else self._present
        present, new = set(), []
        for file in files:
            if hash(file) in known or self._renew(file):
                present.add(hash(file))
            else:
                new.append(file)
        with self._lock, self._database:
            # An empty folder may be a share that is not mounted.
            if is_refresh and (present or new):
                self._database.execute("DELETE FROM taken WHERE seen < ?", [now - REMEMBER_SECONDS])
                self._refreshed = now
        self._present = present
        return new

    def add(self, file: File) -> None:
        with self._lock, self._database:
            self._write(file.fingerprints())
        self._present.add(hash(file))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _renew(self, file: File) -> bool:
        """Whether the file is on record, which then holds both its fingerprints with a recent date."""
        fingerprints = file.fingerprints()
        with self._lock:
            dates = self._database.execute(
                "SELECT seen FROM taken WHERE mark IN (?, ?)", fingerprints
            ).fetchall()
            if dates and (len(dates) < len(fingerprints) or min(dates)[0] < time.time() - DAY):
                self._write(fingerprints)
        return bool(dates)

    def _write(self, fingerprints: list[int]) -> None:
        now = int(time.time())
        self._database.executemany("REPLACE INTO taken VALUES (?, ?)", [(mark, now) for mark in fingerprints])
