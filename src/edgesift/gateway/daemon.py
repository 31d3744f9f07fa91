"""The gateway's process: its event loop, signals, log, open files and memory."""

import asyncio
import ctypes
import gc
import logging
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from edgesift.gateway.api.limits import MAX_CONNECTIONS, MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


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


@contextmanager
def logging_to(write: Callable[[str], None]) -> Iterator[None]:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # A full disk or a closed pipe under the log must not stop the frames.
            with suppress(OSError):
                for line in self.format(record).split("\n"):
                    write(line)

    log, handler = logging.getLogger("edgesift.gateway"), Handler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def set_limits() -> None:
    if sys.platform != "linux":
        return
    import resource

    # Each connection may have a file for its body too, and the usual limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8 * MAX_CONNECTIONS)), hard))
    # Left alone, glibc keeps blocks as large as the largest photo yet, in each thread.
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, 2 * MIB)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 4 * MIB)


def release_memory() -> None:
    """Compiling a model leaves tens of megabytes behind."""
    gc.collect()
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
