"""Blocking calls that must not hold up a stop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

Value = TypeVar("Value")
Arguments = TypeVarTuple("Arguments")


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
