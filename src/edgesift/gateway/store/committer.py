"""The one user of the database. Jobs that arrive during a commit share the next one."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar, TypeVarTuple

from edgesift.gateway.errors import UnavailableError
from edgesift.gateway.limits import MIB
from edgesift.gateway.workers import Workers, settle

Arguments = TypeVarTuple("Arguments")
Value = TypeVar("Value")
Job: TypeAlias = Callable[[], Any]

SHRINK_ABOVE_BYTES = 32 * MIB


class Committer:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = Workers(1)
        self._waiting: list[tuple[Job, asyncio.Future[Any]]] = []
        self._all_are_short = True
        self._draining: asyncio.Task[None] | None = None
        self._may_shrink = False

    def run(
        self, job: Callable[[*Arguments], Value], *arguments: *Arguments, is_short: bool = True
    ) -> asyncio.Future[Value]:
        """The job's result, once all that it wrote or saw is on the disk. Results come in the order asked.

        Short jobs run on the loop, and only their sync on a thread, since a thread has to win Python's lock
        back after every statement.
        """
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._waiting.append((partial(job, *arguments), future))
        self._all_are_short &= is_short
        self._draining = self._draining or asyncio.create_task(self._drain())
        return future

    def shrink_soon(self) -> None:
        """Give the disk its space back if a long backlog has gone."""
        self._may_shrink = True
        self._draining = self._draining or asyncio.create_task(self._drain())

    async def aclose(self) -> None:
        if self._draining:
            await self._draining
        self._thread.close()

    async def _drain(self) -> None:
        while self._waiting or self._may_shrink:
            if self._may_shrink:
                self._may_shrink = False
                await self._shrink()
            batch, self._waiting = self._waiting, []
            are_short, self._all_are_short = self._all_are_short, True
            jobs = [job for job, _ in batch]
            outcomes = await self._try_from_loop(jobs) if are_short else None
            if outcomes is None:
                outcomes = await self._thread.run(partial(self._commit, jobs))
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                settle(future, outcome)
        self._draining = None

    async def _try_from_loop(self, jobs: list[Job]) -> list[Any] | None:
        connection, changes = self._connection, self._connection.total_changes
        try:
            with connection:
                connection.execute("BEGIN")
                outcomes = [job() for job in jobs]
                if connection.total_changes != changes:
                    await self._thread.run(connection.commit)
        except Exception:
            return None
        return outcomes

    def _commit(self, jobs: list[Job]) -> list[Any]:
        """Each job's result or exception. A failed batch runs again job by job, so one cannot sink all."""
        try:
            return self._transaction(jobs)
        except Exception as error:
            if isinstance(error, sqlite3.OperationalError):
                # If the log could not grow, emptying it makes room for small writes.
                with suppress(sqlite3.OperationalError):
                    self._connection.execute("PRAGMA wal_checkpoint(RESTART)")
            if len(jobs) > 1:
                return [self._commit([job])[0] for job in jobs]
            if isinstance(error, sqlite3.OperationalError):
                return [UnavailableError(f"the gateway's disk is full or failing: {error}", 10)]
            return [error]

    def _transaction(self, jobs: list[Job]) -> list[Any]:
        with self._connection:
            self._connection.execute("BEGIN")
            return [job() for job in jobs]

    async def _shrink(self) -> None:
        # VACUUM copies what is left, so it is quick only when next to nothing is.
        with suppress(sqlite3.DatabaseError):
            pages, free, size = (
                self._connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if free * size > SHRINK_ABOVE_BYTES and (pages - free) * size < SHRINK_ABOVE_BYTES // 8:
                script = "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
                await self._thread.run(partial(self._connection.executescript, script))
