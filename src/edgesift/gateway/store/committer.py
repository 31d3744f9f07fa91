"""The one thread that uses the database. Jobs that arrive during a commit share the next one."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeAlias, TypeVar

from edgesift.gateway.errors import UnavailableError
from edgesift.gateway.limits import MIB
from edgesift.gateway.workers import Workers, settle

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Job: TypeAlias = Callable[[], Any]

SHRINK_ABOVE_BYTES = 32 * MIB


class Committer:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = Workers(1)
        self._waiting: list[tuple[Job, asyncio.Future[Any]]] = []
        self._draining: asyncio.Task[None] | None = None

    def run(
        self, job: Callable[Arguments, Value], *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> asyncio.Future[Value]:
        """The job's result, once all that it wrote or saw is on the disk. Results come in the order asked."""
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._waiting.append((partial(job, *arguments, **keywords), future))
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        return future

    async def aclose(self) -> None:
        if self._draining:
            await self._draining
        self._thread.close()

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            outcomes = await self._thread.run(partial(self._commit, [job for job, _ in batch]))
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                settle(future, outcome)
        self._draining = None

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

    async def shrink(self) -> None:
        """Give the disk its space back once a long backlog has gone."""
        await self._thread.run(self._shrink)

    def _shrink(self) -> None:
        # VACUUM copies what is left, so it is quick only when next to nothing is.
        with suppress(sqlite3.OperationalError):
            pages, free, size = (
                self._connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if free * size > SHRINK_ABOVE_BYTES and (pages - free) * size < SHRINK_ABOVE_BYTES // 8:
                self._connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
