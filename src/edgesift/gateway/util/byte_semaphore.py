"""A weighted semaphore, which bounds the bytes that several tasks hold in memory together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ByteSemaphore:
    """Not FIFO: any request that fits goes first, so small frames do not queue behind a large one."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, size: int) -> AsyncIterator[None]:
        while size > self._free:
            self._freed.clear()
            await self._freed.wait()
        self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()
