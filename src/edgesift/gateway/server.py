"""Starting, reloading and stopping a gateway."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import parse
from edgesift.gateway.daemon import release_memory
from edgesift.gateway.deliveries.dispatcher import Pumps
from edgesift.gateway.net.addresses import listen_on, local_urls, url_of
from edgesift.gateway.net.tls import Certificate
from edgesift.gateway.service import Gateway, open_gateway
from edgesift.gateway.settings import SenderSettings, Settings
from edgesift.gateway.sources import make_source
from edgesift.gateway.sources.ingest import SourceIntake
from edgesift.gateway.sources.retrying import keep_running
from edgesift.gateway.state_dir import ensure_token, make_private_folder, record_address
from edgesift.gateway.util.logs import log
from edgesift.gateway.web.connections import answering
from edgesift.gateway.web.middleware import Dispatcher
from edgesift.gateway.web.routes import Routes
from edgesift.runtime import Classifier, load


@dataclass(frozen=True)
class RunningGateway:
    url: str
    """Reaches the gateway from this machine."""
    token: str = field(repr=False)
    listening: str
    """The same as `url`, unless the gateway listens on every address."""
    reload: Callable[[], Awaitable[None]] = field(repr=False)
    """Read the token, the certificate and the model from their files again, or raise GatewayError."""


@asynccontextmanager
async def serving(
    model: Classifier | Path, listen: str, state: Path, **more: Any
) -> AsyncIterator[RunningGateway]:
    """Run a gateway for the length of the block. "localhost:0" takes a free port on loopback.

    `more` takes the other keys of the config file.
    """
    settings = parse(Settings, {"listen": listen, "state": state, **more})
    if settings.tls_key and not settings.tls_cert:
        raise EdgesiftError("a TLS key needs its certificate: add --tls-cert")
    certificate = Certificate(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
    with listen_on(listen, settings.allow_plain_http or bool(certificate)) as listener:
        make_private_folder(settings.state)
        async with open_gateway(load(model) if isinstance(model, Path) else model, settings) as gateway:
            listening = url_of(listener, "https" if certificate else "http")
            record_address(settings.state, listening)
            reload = partial(_reload, gateway, model, settings.state, certificate, asyncio.Lock())
            dispatcher = Dispatcher(Routes(gateway, settings.state, reload).table(), gateway)
            async with answering(dispatcher.handle, listener, certificate.context if certificate else None):
                try:
                    async with aclosing(Pumps(gateway)), _sources_running(gateway, settings):
                        url = str(local_urls(listening)[0])
                        yield RunningGateway(url, ensure_token(settings.state), listening, reload)
                finally:
                    gateway.end_waits()


@asynccontextmanager
async def _sources_running(gateway: Gateway, settings: Settings) -> AsyncIterator[None]:
    tasks = []
    try:
        for each in settings.sources:
            activity = gateway.activity.add_source(each.name, each.kind)
            if not isinstance(each, SenderSettings):
                source = make_source(each, settings.state)
                tasks.append(asyncio.create_task(keep_running(source, SourceIntake(gateway, activity))))
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _reload(
    gateway: Gateway,
    model: Classifier | Path,
    state: Path,
    certificate: Certificate | None,
    turn: asyncio.Lock,
) -> None:
    async with turn:
        try:
            gateway.tokens.replace_local(ensure_token(state))
            if certificate:
                certificate.load()
            if isinstance(model, Path):
                await gateway.subscriptions.replace_model(await asyncio.to_thread(load, model))
        except (EdgesiftError, OSError) as error:
            refusal = (
                f"the reload was refused, so the old model stays, and a restart would be refused too: {error}"
            )
            log.warning("%s", refusal)
            raise GatewayError(refusal, 409) from None
        release_memory()
        log.info("reloaded")
