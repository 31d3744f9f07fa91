"""The HTTP server, with a bound on its connections."""

import asyncio
import json
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edgesift.gateway.api.limits import MAX_CONNECTIONS, MAX_SILENCE_SECONDS
from edgesift.gateway.net.addresses import BACKLOG

GRACE_SECONDS = 2
_BUSY = (
    "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
    "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}"
)

# aiohttp logs a malformed request with the line that broke it, and that line may hold the token.
http_log = logging.getLogger("edgesift.gateway.http")
http_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


@asynccontextmanager
async def serve_http(
    app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    # An AppRunner cannot be given a Server of another class, so it only prepares the application.
    await (prepared := web.AppRunner(app)).setup()
    assert prepared.server
    runner = web.ServerRunner(_Server(prepared.server), shutdown_timeout=GRACE_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
        yield
    finally:
        await runner.cleanup()
        await prepared.cleanup()


class _Server(web.Server):
    """At the limit, the connection that has been idle longest is closed, so silent peers lock nobody out."""

    def __init__(self, app: web.Server) -> None:
        super().__init__(
            self._handle_as_busy,
            request_factory=app.request_factory,
            logger=http_log,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=MAX_SILENCE_SECONDS,
            max_headers=48,
            max_field_size=4096,
        )
        self._handle = app.request_handler
        self._open: dict[web.RequestHandler, asyncio.Transport] = {}
        self._idle: dict[web.RequestHandler, None] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) >= MAX_CONNECTIONS:
            if not self._idle:
                body = json.dumps({"error": f"the gateway is busy with {MAX_CONNECTIONS} connections"})
                transport.write(_BUSY.format(len(body), body).encode())
                # Closing at once would reset the connection, and the peer might never read why.
                handler.close()
                asyncio.get_running_loop().call_later(1, transport.close)
                return
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            self._open.pop(oldest).abort()
        self._open[handler], self._idle[handler] = transport, None

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._open.pop(handler, None)
        self._idle.pop(handler, None)
        super().connection_lost(handler, exc)

    async def _handle_as_busy(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        self._idle.pop(connection, None)
        try:
            return await self._handle(request)
        finally:
            if connection in self._open:
                self._idle[connection] = None
