"""A clean stop on SIGTERM and Ctrl-C, and a call on SIGHUP."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any


def run_until_stopped(
    work: Coroutine[Any, Any, None], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None
) -> None:
    """Run `work` to its end, or cancel it at the first signal and let it clean up."""

    async def main() -> None:
        task = asyncio.create_task(work)
        for name in ("SIGINT", "SIGTERM"):
            on_signal(name, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


def on_signal(name: str, call: Callable[[], object]) -> None:
    # Only the main thread, and not on Windows, can take signals this way.
    with suppress(AttributeError, RuntimeError, ValueError):
        asyncio.get_running_loop().add_signal_handler(getattr(signal, name), call)
