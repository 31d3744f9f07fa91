"""Telling damage to the outbox from other failures."""

import sqlite3
import zlib
from typing import NamedTuple

from edgesift.errors import EdgesiftError


class DamageError(EdgesiftError):
    """The outbox's tables do not hold what was written."""


class DamagedFrameError(EdgesiftError):
    """A frame's bytes are not those that were written."""


class Damage(NamedTuple):
    description: str
    lost: dict[int, int]
    """Frames, by their subscription's key."""


def is_damage(error: Exception) -> bool:
    if not isinstance(error, sqlite3.DatabaseError):
        return isinstance(error, DamageError)
    if not hasattr(error, "sqlite_errorcode"):
        # Python's own, for stored text that is not UTF-8.
        return isinstance(error, sqlite3.OperationalError)
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_sound(piece: object, checksum: int | None) -> bool:
    return isinstance(piece, bytes) and bool(piece) and checksum in (None, zlib.crc32(piece))
