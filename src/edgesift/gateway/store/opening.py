"""Opening the outbox's file, at the newest version."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.store.damage import DamageError, is_damage
from edgesift.gateway.store.disk import has_room_for_copies
from edgesift.gateway.store.schema import MIGRATIONS

OLDEST_SQLITE = (3, 35)
"""The first with RETURNING."""


def connect(path: Path) -> sqlite3.Connection:
    """The file stays locked until the connection closes or the process dies."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise EdgesiftError(
            f"the gateway needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}: use one with a newer SQLite, such as uv's or conda-forge's"
        )
    # SQLite gives its log the mode of this file.
    path.touch(mode=0o600)
    path.chmod(0o600)
    connection = sqlite3.connect(path, timeout=0.5, isolation_level=None, check_same_thread=False)
    try:
        _prepare(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    try:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise EdgesiftError(
                f"{path} is of version {version} and this release reads up to {len(MIGRATIONS)}: "
                "upgrade edgesift"
            )
        # fullfsync is for macOS, whose fsync stops at the drive's cache. Some builds default to a
        # secure_delete that writes every acknowledged frame a second time, as zeros.
        connection.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = FAST;
            PRAGMA journal_size_limit = {16 * MIB};
            """
        )
        _allow_shrinking(connection, path)
        for reached, step in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN; {step}; PRAGMA user_version = {reached}; COMMIT")
    except UnicodeDecodeError:  # SQLite's message quotes the damaged text.
        raise DamageError("its list of tables cannot be read") from None
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            raise DamageError(str(error)) from None
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise EdgesiftError(
                f"another gateway is using {path.parent}: stop it or choose another --state"
            ) from None
        raise EdgesiftError(f"cannot open {path}: {error}") from None


def _allow_shrinking(connection: sqlite3.Connection, path: Path) -> None:
    """It takes a rewrite, so a long backlog on a tight disk leaves it to a later start."""
    if not connection.execute("PRAGMA auto_vacuum").fetchone()[0] and has_room_for_copies(
        connection, path, 2
    ):
        with suppress(sqlite3.OperationalError):
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
