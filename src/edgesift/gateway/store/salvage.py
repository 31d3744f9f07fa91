"""Copying all that is sound from a damaged outbox to a new one."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, get_args

from pydantic import ValidationError

from edgesift.files import replacing
from edgesift.gateway.api.schemas import Role
from edgesift.gateway.store.damage import is_sound
from edgesift.gateway.store.schema import DELIVERIES, delivery_of
from edgesift.images.decode.formats import suffix_of

Row: TypeAlias = dict[str, Any]

NAMES_SHOWN = 5
LAST_KEY = 2**40
_WHOLE = "SELECT total(length(data)) = size FROM pieces WHERE frame = frames.key"


class Salvage:
    """The memory of keys and the throttle's are left behind, so a lost frame can be sent again."""

    def __init__(self, old: sqlite3.Connection, new: sqlite3.Connection) -> None:
        self._old, self._new = old, new
        self._damaged_tables: set[str] = set()
        self._unclaimed = 0
        self._backlogs: dict[int, int] = {}
        with new:
            new.execute("BEGIN")
            self._copy("tokens", lambda row: row["role"] in get_args(Role) and isinstance(row["name"], str))
            self._copy("subscriptions", self._take_subscription)
            self._copy("frames", _take_frame)
            self._copy("pieces", lambda row: is_sound(row["data"], row.get("checksum")))
            broken = new.execute(
                f"DELETE FROM frames WHERE NOT ({_WHOLE}) RETURNING coalesce(original_path, id)"
            ).fetchall()
            self._broken = [str(name) for (name,) in broken]
            for key in self._backlogs:
                self._copy("deliveries", self._has_frame, "frame", f"subscription = {key}")
            self._drop_unreadable()
        left = dict(new.execute("SELECT key, backlog FROM subscriptions"))
        self.kept = sum(left.values())
        self.lost = {
            key: self._backlogs[key] - count for key, count in left.items() if self._backlogs[key] > count
        }

    def __str__(self) -> str:
        parts = [f"{self.kept} waiting frames were saved and {sum(self.lost.values())} lost"]
        if self._broken:
            parts[0] += f", among them {', '.join(map(repr, self._broken[:NAMES_SHOWN]))}"
        if self._unclaimed:
            parts.append(f"{self._unclaimed} pictures whose records were lost lie beside the old file")
        parts += [
            f"some {table} may be gone"
            for table in ("subscriptions", "tokens")
            if table in self._damaged_tables
        ]
        return "; ".join(parts)

    def write_out_unclaimed(self, folder: Path) -> None:
        """Pictures that nobody is known to wait for become files."""
        unclaimed = "NOT IN (SELECT frame FROM deliveries)"
        for (key,) in self._new.execute(
            f"SELECT DISTINCT frame FROM pieces WHERE frame {unclaimed}"
        ).fetchall():
            pieces = self._new.execute("SELECT data FROM pieces WHERE frame = ? ORDER BY start", (key,))
            data = b"".join(piece for (piece,) in pieces)
            self._unclaimed += 1
            with replacing(folder / f"{self._unclaimed:06}{suffix_of(data)}") as file:
                file.write(data)
        self._new.execute(f"DELETE FROM pieces WHERE frame {unclaimed}")
        self._new.execute(f"DELETE FROM frames WHERE key {unclaimed}")

    def _take_subscription(self, row: Row) -> bool:
        try:
            json.loads(row["rule"]), json.loads(row["deliver"] or "null")
            # The triggers count both again.
            self._backlogs[row["key"]], row["backlog"], row["held"] = int(row["backlog"]), 0, 0
        except (ValueError, TypeError):
            return False
        return True

    def _has_frame(self, row: Row) -> bool:
        return bool(self._new.execute("SELECT 1 FROM frames WHERE key = ?", (row["frame"],)).fetchone())

    def _drop_unreadable(self) -> None:
        unreadable = []
        for row in self._new.execute(DELIVERIES):
            try:
                delivery_of(row)
            except ValidationError:
                unreadable.append(row[:2])
        self._new.executemany("DELETE FROM deliveries WHERE (subscription, frame) = (?, ?)", unreadable)

    def _copy(
        self, table: str, takes: Callable[[Row], bool], key: str = "rowid", where: str = "TRUE"
    ) -> None:
        for row in self._rows(table, key, where):
            if not (takes(row) and self._insert(table, row)):
                self._damaged_tables.add(table)

    def _insert(self, table: str, row: Row) -> int:
        statement = f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self._new.execute(statement, tuple(row.values())).rowcount

    def _rows(self, table: str, key: str, where: str) -> Iterator[Row]:
        """Each row by a search of its own, so that those behind a damaged page are reached."""
        query = f"SELECT {key}, * FROM {table} NOT INDEXED WHERE {where} AND {key} > ? ORDER BY {key} LIMIT 1"
        last = after = 0
        while after < LAST_KEY:
            with suppress(sqlite3.DatabaseError):
                cursor = self._old.execute(query, (after,))
                if not (found := cursor.fetchone()):
                    return
                if isinstance(found[0], int) and found[0] > after:
                    last = after = found[0]
                    yield dict(zip((column[0] for column in cursor.description[1:]), found[1:], strict=True))
                    continue
            self._damaged_tables.add(table)
            # Growing steps end even if no later row can be read, and overshoot by a thousandth at most.
            after += 1 + (after - last) // 1000


def _take_frame(row: Row) -> bool:
    # A trigger counts it again.
    row["firm"] = 0
    return isinstance(row["size"], int)
