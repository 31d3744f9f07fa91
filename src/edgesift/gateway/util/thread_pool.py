"""Blocking work for the event loop: on a pool of threads, inline, or on a thread that may never end."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")


class Workers:
    """A thread pool. An executor's second future and wake-up add 5% to a VGA frame."""

    def __init__(self, count: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._done: deque[tuple[asyncio.Future[Any], Any]] = deque()
        self._wake_up_is_pending = False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def run(self, job: Callable[[], Value]) -> asyncio.Future[Value]:
        future = self._loop.create_future()
        self._jobs.put((job, future))
        return future

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        for job, future in iter(self._jobs.get, None):
            if not future.cancelled():
                try:
                    self._done.append((future, job()))
                except Exception as error:
                    self._done.append((future, error))
            # An idle thread must not keep a photo alive.
            del job, future
            # One wake-up serves all the results that come before the loop looks.
            if not self._wake_up_is_pending:
                self._wake_up_is_pending = True
                self._loop.call_soon_threadsafe(self._deliver_results)

    def _deliver_results(self) -> None:
        self._wake_up_is_pending = False
        while self._done:
            settle(*self._done.popleft())


async def run_inline(job: Callable[[], Value]) -> Value:
    """Run a short job on the loop. Yielding lets concurrent requests run the same code together, cached."""
    await asyncio.sleep(0)
    value = job()
    await asyncio.sleep(0)
    return value


def settle(future: asyncio.Future[Any], outcome: Any) -> None:
    if not future.cancelled():
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)


async def in_background(work: Callable[[*Arguments], Value], *arguments: *Arguments) -> Value:
    """Like asyncio.to_thread, but the process can exit while `work` hangs on a dead host or share."""
    future: Future[Value] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
