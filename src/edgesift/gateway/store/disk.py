"""How much room the waiting frames have."""

import shutil
import sqlite3
from pathlib import Path
from typing import NamedTuple

from edgesift.gateway.api.errors import UnavailableError
from edgesift.gateway.api.limits import DISK_RESERVE_BYTES


class Space(NamedTuple):
    """In bytes of frames."""

    used: int
    capacity: int
    is_quota: bool
    """The limit is `outbox_megabytes`, and not the disk."""


def space_of(connection: sqlite3.Connection, path: Path, quota: int | None) -> Space:
    (used,) = connection.execute("SELECT total(bytes) FROM usage").fetchone()
    free, reserve = free_and_reserve(path)
    # The file's free pages are room, and pages that are only in the log so far will take some.
    on_disk = max(0, int(used) + free + path.stat().st_size - reserve - pages_of(connection).used_bytes)
    return Space(int(used), min(on_disk, quota or on_disk), bool(quota and quota <= on_disk))


class Pages(NamedTuple):
    total: int
    free: int
    size: int

    @property
    def used_bytes(self) -> int:
        return (self.total - self.free) * self.size


def pages_of(connection: sqlite3.Connection) -> Pages:
    names = "page_count", "freelist_count", "page_size"
    return Pages(*(connection.execute(f"PRAGMA {name}").fetchone()[0] for name in names))


def has_room_for_copies(connection: sqlite3.Connection, path: Path, count: int) -> bool:
    return count * pages_of(connection).used_bytes < shutil.disk_usage(path).free


def free_and_reserve(path: Path) -> tuple[int, int]:
    """An acknowledgement is a write too, so a disk filled to the brim could never drain."""
    disk = shutil.disk_usage(path)
    return disk.free, min(DISK_RESERVE_BYTES, disk.total // 4)


def disk_is_full() -> UnavailableError:
    return UnavailableError("the gateway's disk is full: free some space, or collect the waiting frames", 10)
