"""How much room the waiting frames have."""

import shutil
import sqlite3
from pathlib import Path

from edgesift.gateway.errors import UnavailableError
from edgesift.gateway.limits import DISK_RESERVE_BYTES


def free_and_reserve(path: Path) -> tuple[int, int]:
    """An acknowledgement is a write too, so a disk filled to the brim could never drain."""
    disk = shutil.disk_usage(path)
    return disk.free, min(DISK_RESERVE_BYTES, disk.total // 4)


def disk_is_full() -> UnavailableError:
    return UnavailableError("the gateway's disk is full: free some space, or collect the waiting frames", 10)


class Disk:
    def __init__(self, connection: sqlite3.Connection, path: Path, quota: int | None) -> None:
        self._execute, self._path, self._quota = connection.execute, path, quota
        self._page_bytes = self._pragma("page_size")

    def room(self) -> int:
        free, reserve = free_and_reserve(self._path)
        used = (self._pragma("page_count") - self._pragma("freelist_count")) * self._page_bytes
        # The file's free pages are room, and pages that are only in the log so far will take some.
        most = free + self._path.stat().st_size - reserve
        return min(most, self._quota or most) - used

    def _pragma(self, name: str) -> int:
        return int(self._execute(f"PRAGMA {name}").fetchone()[0])
