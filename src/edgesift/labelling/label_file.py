"""The table of labels. It is the only record, and other programs may change it at any time."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock

from edgesift.errors import DataError
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.csv import COLUMNS, YES, is_checked
from edgesift.images.readers.index import class_name
from edgesift.images.readers.table import locate, open_table, write_table
from edgesift.labelling.cache import version_of

Row: TypeAlias = dict[str, str]

_OWN_COLUMNS = (*COLUMNS, "picked", "suggested")
_real_folder = lru_cache(1024)(os.path.realpath)


class LabelFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, Row] = {}
        """By `identity`. A row's `checked` is "yes" or empty, whatever the file says for those."""
        self.columns = list(_OWN_COLUMNS)
        self._others: list[Row] = []
        """Rows with no path, and second checks of one frame. They are the user's to remove."""
        self._delimiter = ","
        self._version: tuple[object, ...] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Reads what others have saved, and keeps other commands from saving until the block ends."""
        real = self.path.resolve()
        with FileLock(real.with_name(f".{real.name[:50]}.lock")):
            if self.has_changed():
                self.read()
            yield

    def has_changed(self) -> bool:
        """A file that is gone or empty has nothing to read, and the rows at hand make it again."""
        return self.path.exists() and self.path.stat().st_size > 0 and version_of(self.path) != self._version

    def read(self) -> None:
        version, table = version_of(self.path), open_table(self.path)
        rows: dict[str, Row] = {}
        others = []
        for line, row in table.rows:
            try:
                row["checked"] = YES if "checked" not in table.columns or is_checked(row) else ""
            except DataError as error:
                raise DataError(f"{shown(self.path)}, line {line}: {error}") from None
            row["label"], row["picked"] = class_name(row.get("label", "")), row.get("picked", "").lower()
            if "checked" not in table.columns and not row["label"]:
                row["checked"] = ""
            key = identity(locate(str(self.path.parent), row["path"])) if row.get("path") else None
            if key and not rows.get(key, {}).get("checked"):
                rows[key] = row
            elif not key or row["checked"]:
                others.append(row)
        self.rows, self._others, self._delimiter, self._version = rows, others, table.delimiter, version
        self.columns = list(dict.fromkeys([*table.columns, *_OWN_COLUMNS]))

    def save(self, first: Iterable[str]) -> None:
        """With these rows first. Call it while `locked`."""
        self._version = None  # If writing fails, the file is still right, and these rows are not.
        rows = [self.rows[key] for key in dict.fromkeys([*first, *self.rows])]
        columns = list(dict.fromkeys(chain(self.columns, *rows)))
        write_table(self.path, columns, [*rows, *self._others], self._delimiter)
        self._version = version_of(self.path)


def identity(path: str) -> str:
    """One spelling for the many paths to a file. A link to a file stays a frame of its own."""
    folder, name = os.path.split(path)
    return os.path.join(_real_folder(os.path.join(os.getcwd(), folder)), name)  # noqa: PTH109, PTH118 - speed
