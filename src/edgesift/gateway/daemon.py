"""The gateway's process: its event loop, log, open files and memory."""

import asyncio
import ctypes
import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from edgesift.gateway.api.limits import MAX_CONNECTIONS, MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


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
