"""The outbox's file: opened at the newest version, and replaced by what can be saved if it is damaged."""

import sqlite3
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.files import sync_folder
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.store.damage import Damage, DamageError, is_damage
from edgesift.gateway.store.disk import has_room_for_copies
from edgesift.gateway.store.salvage import Salvage
from edgesift.gateway.store.schema import MIGRATIONS

OLDEST_SQLITE = (3, 35)
"""The first with RETURNING."""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[Damage] = []
        """Found, and not yet taken up by the gateway."""
        self.after_repair: list[Callable[[], None]] = []
        """Each writes again what is still known in memory. They run before any other job."""
        self._saved = path.with_name(f"{path.name}.saved")
        if self._saved.exists() and not path.exists():  # A repair was stopped at its last step.
            self._saved.rename(path)
        if path.exists() and not path.stat().st_size:
            lost = "any frames that waited are lost, and so are the tokens and subscriptions that it held"
            self.damage.append(Damage(f"{path} was cut to nothing, so it starts afresh: {lost}", {}))
        try:
            self.connection = connect(path)
        except DamageError as error:
            self.connection = sqlite3.connect(path, isolation_level=None)
            try:
                self.repair(error)
            except EdgesiftError:
                self.close()
                raise

    def execute(self, statement: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        return self.connection.execute(statement, values)

    def close(self) -> None:
        self.connection.close()

    def repair(self, cause: Exception) -> None:
        """Go on with all that is sound. The damaged file is kept, in a folder beside it."""
        damaged = f"{self.path} is damaged ({cause})"
        try:
            # This lets SQLite read a file that is shorter than its header says.
            self.execute("PRAGMA writable_schema = ON")
            self.execute("SELECT 1 FROM pieces LIMIT 0")
            if not has_room_for_copies(self.connection, self.path, 1):
                raise EdgesiftError(f"{damaged}, and saving the rest takes as much room again: free some")
            salvage, folder = self._replace()
        except (sqlite3.DatabaseError, UnicodeDecodeError, OSError) as error:
            raise EdgesiftError(
                f"{damaged} and cannot be repaired ({error}): move it away, and the gateway starts afresh"
            ) from None
        self.damage.append(Damage(f"{damaged}: {salvage}. The old file is in {folder}", salvage.lost))
        for store_again in self.after_repair:
            store_again()

    def _replace(self) -> tuple[Salvage, Path]:
        _move_with_log(self._saved, None)
        with closing(connect(self._saved)) as new:
            salvage = Salvage(self.connection, new)
            prefix = time.strftime("damaged-%Y%m%dT%H%M%SZ-", time.gmtime())
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.path.parent))
            salvage.write_out_unclaimed(folder)
        self.close()
        _move_with_log(self.path, folder)
        self._saved.rename(self.path)
        sync_folder(self.path.parent)
        self.connection = connect(self.path)
        return salvage, folder


class Table:
    """Statements on one part of the database. They go through it, since a repair replaces its connection."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute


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


def _move_with_log(path: Path, folder: Path | None) -> None:
    """With no folder, delete them."""
    for file in filter(Path.exists, (path.with_name(f"{path.name}-wal"), path)):
        if folder:
            file.rename(folder / file.name)
        else:
            file.unlink()
