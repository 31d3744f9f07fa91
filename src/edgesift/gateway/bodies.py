"""Reading request bodies, within limits on size, on silence and on the memory that they hold together."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edgesift.gateway.errors import GatewayError, UnavailableError
from edgesift.gateway.limits import MAX_SILENCE_SECONDS, MIB


class Bodies:
    def __init__(self, budget: int) -> None:
        self._free = budget

    @asynccontextmanager
    async def read(self, request: web.Request, limit: int) -> AsyncIterator[bytes]:
        """The body, which counts against the budget until the block ends.

        Bytes count as they arrive, so a slow sender of a large frame takes no room before it needs it.
        """
        _check_size(request.content_length or 0, limit)
        body = io.BytesIO()
        try:
            while chunk := await _next_chunk(request):
                _check_size(body.tell() + len(chunk), limit)
                if len(chunk) > self._free:
                    raise UnavailableError("the gateway is busy: too many bytes are in flight", 1)
                self._free -= body.write(chunk)
            yield body.getvalue()
        finally:
            self._free += body.tell()
            body.close()


async def _next_chunk(request: web.Request) -> bytes:
    try:
        if request.content.is_eof():
            return request.content.read_nowait()
        async with asyncio.timeout(MAX_SILENCE_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        raise GatewayError(f"the body stalled for {MAX_SILENCE_SECONDS} seconds", 408) from None
    except (OSError, web.RequestPayloadError, HttpProcessingError):
        raise GatewayError("the body was cut off") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise GatewayError(f"the body is over the limit of {limit // MIB} MiB", 413)
