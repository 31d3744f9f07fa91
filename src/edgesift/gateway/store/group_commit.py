"""Group commit, the one user of the database: jobs that arrive during a commit share the next one."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar, TypeVarTuple

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import UnavailableError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.store.damage import is_damage
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.disk import pages_of
from edgesift.gateway.util.logs import ProblemState
from edgesift.gateway.util.thread_pool import Workers, settle

Arguments = TypeVarTuple("Arguments")
Value = TypeVar("Value")
Job: TypeAlias = Callable[[], Any]

SHRINK_ABOVE_BYTES, SHRINK_STEP_BYTES = 4 * MIB, 64 * MIB
REPAIR_EVERY_SECONDS = 60
_FAULTS_OF_THE_DISK = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)


class Committer:
    def __init__(self, database: Database) -> None:
        self.health = ProblemState()
        """Set while it cannot write."""
        self.on_damage: Callable[[], None] = lambda: None
        """Called on the loop, after a repair."""
        self._database = database
        self._next_repair = 0.0
        self._thread = Workers(1)
        self._waiting: list[tuple[Job, asyncio.Future[Any]]] = []
        self._all_are_short = True
        self._draining: asyncio.Task[None] | None = None
        self._may_shrink = False

    def run(
        self, job: Callable[[*Arguments], Value], *arguments: *Arguments, is_short: bool = True
    ) -> asyncio.Future[Value]:
        """The job's result, once all that it wrote or saw is on the disk. Results come in the order asked.

        Short jobs run on the loop, and only their sync on a thread, since a thread has to take the GIL
        back after every statement.
        """
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._waiting.append((partial(job, *arguments), future))
        self._all_are_short &= is_short
        self._draining = self._draining or asyncio.create_task(self._drain())
        return future

    def shrink_soon(self) -> None:
        """Give the disk its space back once a quarter of the file is free."""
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
                if self._database.damage:
                    self.on_damage()
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                settle(future, outcome)
        self._draining = None

    async def _try_from_loop(self, jobs: list[Job]) -> list[Any] | None:
        connection, changes = self._database.connection, self._database.connection.total_changes
        try:
            with connection:
                connection.execute("BEGIN")
                outcomes = [job() for job in jobs]
                if connection.total_changes != changes:
                    await self._thread.run(connection.commit)
                    self.health.report("the outbox", None)
        except Exception:
            return None
        return outcomes

    def _commit(self, jobs: list[Job]) -> list[Any]:
        """Each job's result or exception. A failed batch runs again job by job, so one cannot fail all."""
        try:
            return self._transaction(jobs)
        except Exception as error:
            if is_damage(error):
                return self._commit(jobs) if self._repair(error) else [self._refusal() for _ in jobs]
            if is_of_disk := getattr(error, "sqlite_errorcode", 0) & 0xFF in _FAULTS_OF_THE_DISK:
                # If the log could not grow, emptying it makes room for small writes.
                with suppress(sqlite3.DatabaseError):
                    self._database.execute("PRAGMA wal_checkpoint(RESTART)")
            if len(jobs) > 1:
                return [self._commit([job])[0] for job in jobs]
            if is_of_disk:
                self.health.report("the outbox", f"the gateway's disk is full or failing: {error}")
            return [self._refusal() if is_of_disk else error]

    def _transaction(self, jobs: list[Job]) -> list[Any]:
        with self._database.connection as connection:
            changes = connection.total_changes
            connection.execute("BEGIN")
            outcomes = [job() for job in jobs]
        if connection.total_changes != changes:
            self.health.report("the outbox", None)
        return outcomes

    def _repair(self, cause: Exception) -> bool:
        """Not in a loop, since a disk that keeps spoiling files would fill with their copies."""
        problem = self.health.problem or f"{self._database.path} is damaged again ({cause}): check the disk"
        if time.monotonic() >= self._next_repair:
            try:
                self._database.repair(cause)
                problem = ""
            except EdgesiftError as error:
                problem = str(error)
            self._next_repair = time.monotonic() + REPAIR_EVERY_SECONDS
        self.health.report("the outbox", problem or None)
        return not problem

    def _refusal(self) -> UnavailableError:
        return UnavailableError(str(self.health.problem), 10)

    async def _shrink(self) -> None:
        """One step, so that other jobs have their turn."""
        connection = self._database.connection
        with suppress(sqlite3.DatabaseError):
            total, free, size = pages_of(connection)
            if free * size > SHRINK_ABOVE_BYTES and free > total // 4:
                script = (
                    f"PRAGMA incremental_vacuum({SHRINK_STEP_BYTES // size}); PRAGMA wal_checkpoint(TRUNCATE)"
                )
                await self._thread.run(partial(connection.executescript, script))
                self._may_shrink |= pages_of(connection).free < free
