"""Starting and stopping a gateway."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edgesift.gateway.addresses import BACKLOG, listen_on, local_urls, url_of
from edgesift.gateway.core import open_gateway
from edgesift.gateway.limits import MAX_SILENCE_SECONDS
from edgesift.gateway.routes import Routes
from edgesift.gateway.state import DATABASE, ensure_token, make_private_folder, record_address
from edgesift.runtime import Classifier

GRACE_SECONDS = 2

# aiohttp logs a malformed request with the line that broke it, and that line may hold the token.
http_log = logging.getLogger("edgesift.gateway.http")
http_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


@dataclass(frozen=True)
class RunningGateway:
    url: str
    """Reaches the gateway from this machine."""
    token: str = field(repr=False)
    listening: str
    """The same as `url`, unless the gateway listens on every address."""


@asynccontextmanager
async def serving(
    classifier: Classifier, listen: str, state: Path, *, allow_plain_http: bool = False
) -> AsyncIterator[RunningGateway]:
    """Run a gateway for the length of the block. "localhost:0" takes a free port on loopback."""
    with listen_on(listen, allow_plain_http) as listener:
        make_private_folder(state)
        async with open_gateway(classifier, state.absolute() / DATABASE) as gateway:
            token, listening = ensure_token(state), url_of(listener)
            record_address(state, listening)
            runner = web.AppRunner(
                Routes(gateway, token).application(),
                logger=http_log,
                access_log=None,
                auto_decompress=False,
                keepalive_timeout=MAX_SILENCE_SECONDS,
                shutdown_timeout=GRACE_SECONDS,
            )
            await runner.setup()
            try:
                await web.SockSite(runner, listener, backlog=BACKLOG).start()
                yield RunningGateway(str(local_urls(listening)[0]), token, listening)
            finally:
                gateway.end_waits()
                await runner.cleanup()
