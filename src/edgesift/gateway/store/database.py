"""The outbox's file, which is replaced by what can be saved of it if it turns out to be damaged."""

import sqlite3
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.files import sync_folder
from edgesift.gateway.store.damage import Damage, DamageError
from edgesift.gateway.store.disk import has_room_for_copies
from edgesift.gateway.store.opening import connect
from edgesift.gateway.store.salvage import Salvage


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[Damage] = []
        """Found, and not yet taken up by the gateway."""
        self.after_repair: Callable[[], None] = lambda: None
        """Writes again what is still known in memory. It runs before any other job."""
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
        self.after_repair()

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


def _move_with_log(path: Path, folder: Path | None) -> None:
    """With no folder, delete them."""
    for file in filter(Path.exists, (path.with_name(f"{path.name}-wal"), path)):
        if folder:
            file.rename(folder / file.name)
        else:
            file.unlink()
