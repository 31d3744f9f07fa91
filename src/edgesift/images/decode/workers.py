"""Decoding batches of images in parallel, in threads or in processes.

Each process has its own pipes. The pools of loky and multiprocessing share one for results, and wait for
ever if a worker is killed while it writes a large one.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

from edgesift.errors import DataError
from edgesift.images.decode.batch import Decoded, decode_batch
from edgesift.images.types import Pixels
from edgesift.preprocessing import Preprocessing

Decoder: TypeAlias = Callable[[list[str | Pixels], Preprocessing], Decoded]

# Small files spend their time in Python, where threads only queue for the GIL. From this many on,
# processes repay the time that they take to start.
_FILES_FOR_PROCESSES = 2000
_MAX_WORKERS = 16
_MAX_BATCH = 256
_MAX_BATCH_BYTES = 2**22


def decode_in_order(sources: list[str | Pixels], settings: Preprocessing) -> Generator[Decoded, None, None]:
    """Batch after batch, with only a few in memory at a time."""
    files = isinstance(sources[0], str)
    workers = min(usable_cores(), _MAX_WORKERS) if files else 1
    fitting = _MAX_BATCH_BYTES // (settings.height * settings.width * settings.channels)
    size = max(1, min(_MAX_BATCH, fitting, len(sources) // (32 * workers)))
    with ExitStack() as stack:
        if workers > 1 and len(sources) >= _FILES_FOR_PROCESSES:
            decoders = [stack.enter_context(_process()) for _ in range(workers)]
        else:
            decoders = [decode_batch] * workers
        # Each thread takes one decoder for itself.
        own = threading.local()
        threads = ThreadPoolExecutor(workers, initializer=lambda: setattr(own, "decode", decoders.pop()))
        stack.callback(threads.shutdown, cancel_futures=True)
        pending: deque[Future[Decoded]] = deque()
        for start in range(0, len(sources), size):
            pending.append(threads.submit(lambda at: own.decode(sources[at : at + size], settings), start))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _process() -> Iterator[Decoder]:
    """A fresh interpreter. multiprocessing would run the user's script again, or fork PyTorch's threads."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "edgesift.images.decode.batch"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )

    def decode(sources: list[str | Pixels], settings: Preprocessing) -> Decoded:
        assert process.stdin and process.stdout
        try:
            pickle.dump((sources, settings), process.stdin)
            process.stdin.flush()
            return Decoded(*pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            raise DataError(
                f"a decoder crashed or ran out of memory on a file from {sources[0]!r} to {sources[-1]!r}"
            ) from None

    try:
        yield decode
    finally:
        process.kill()
        with suppress(OSError):
            process.communicate()
