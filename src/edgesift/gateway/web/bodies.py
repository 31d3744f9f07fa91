"""Reading request bodies, within limits on size, on silence and on the memory that they hold together."""

import asyncio
import io
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError, HttpVersion11

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_SILENCE_SECONDS, MIB
from edgesift.gateway.store.disk import disk_is_full, free_and_reserve
from edgesift.gateway.util.byte_semaphore import ByteSemaphore

Value = TypeVar("Value")


class BodyTooLargeError(GatewayError):
    pass


async def defer_continue(request: web.Request) -> None:
    """An expect handler. aiohttp's default would ask for a body before its token and size are checked."""


class Bodies:
    """Bodies share a budget of memory. One that does not fit is spooled to a temporary file.

    Bytes count as they arrive, so a slow sender of a large frame takes no room before it needs it.
    """

    def __init__(self, limit: int, budget: int, folder: Path) -> None:
        self._limit, self._free, self._folder = limit, budget, folder
        self._largest_in_memory = budget // 4
        self._spooled_memory = ByteSemaphore(limit)

    async def read(self, request: web.BaseRequest, use: Callable[[bytes], Awaitable[Value]]) -> Value:
        """The body counts against the budget until `use` has finished with it."""
        announced = request.content_length or 0
        self._check_size(announced)
        expect = request.headers.get(hdrs.EXPECT, "") if request.version == HttpVersion11 else ""
        if expect.lower() == "100-continue" and request.transport and not request.transport.is_closing():
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body, held = io.BytesIO(), 0
        try:
            while chunk := await _next_chunk(request):
                self._check_size(held + len(chunk))
                if len(chunk) > self._free or max(announced, held) > self._largest_in_memory:
                    break
                held += body.write(chunk)
                self._free -= len(chunk)
            else:
                return await use(body.getvalue())
        finally:
            self._free += held
        body.write(chunk)
        del chunk
        return await self._spool(request, body, use)

    async def _spool(
        self, request: web.BaseRequest, start: io.BytesIO, use: Callable[[bytes], Awaitable[Value]]
    ) -> Value:
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                size = file.write(start.getvalue())
                start.close()
                while chunk := await _next_chunk(request):
                    self._check_size(size + len(chunk))
                    free, reserve = free_and_reserve(self._folder)
                    if free < reserve // 2:
                        raise disk_is_full()
                    size += file.write(chunk)
                    # A slow sender must not keep its last chunk in memory.
                    del chunk
                async with self._spooled_memory.reserve(size):
                    file.seek(0)
                    return await use(file.read(size))
        except OSError:
            raise disk_is_full() from None

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise BodyTooLargeError(f"the body is over the limit of {self._limit // MIB} MiB", 413)


async def _next_chunk(request: web.BaseRequest) -> bytes:
    try:
        if request.content.is_eof():
            return request.content.read_nowait()
        async with asyncio.timeout(MAX_SILENCE_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        raise GatewayError(f"the body stalled for {MAX_SILENCE_SECONDS} seconds", 408) from None
    except (OSError, web.RequestPayloadError, HttpProcessingError):
        raise GatewayError("the body was cut off") from None
