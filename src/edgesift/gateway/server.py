"""Starting, reloading and stopping a gateway."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import parse
from edgesift.gateway.daemon import release_memory
from edgesift.gateway.deliveries.dispatcher import Dispatcher
from edgesift.gateway.net.addresses import listen_on, local_urls, url_of
from edgesift.gateway.net.tls import Certificate
from edgesift.gateway.service import Gateway
from edgesift.gateway.settings import SenderSettings, Settings
from edgesift.gateway.sources import make_source
from edgesift.gateway.sources.ingest import Ingest, keep_running
from edgesift.gateway.state_dir import DATABASE, ensure_token, make_private_folder, record_address
from edgesift.gateway.store.database import Database
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.util.logs import log
from edgesift.gateway.util.thread_pool import Workers
from edgesift.gateway.web.connections import serve_http
from edgesift.gateway.web.routes import Routes
from edgesift.runtime import Classifier, load

MAX_WORKERS = 8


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
            app = Routes(gateway, settings.state, reload).application()
            async with serve_http(app, listener, certificate.context if certificate else None):
                try:
                    async with aclosing(Dispatcher(gateway)), _sources_running(gateway, settings):
                        url = str(local_urls(listening)[0])
                        yield RunningGateway(url, ensure_token(settings.state), listening, reload)
                finally:
                    gateway.end_waits()


@asynccontextmanager
async def open_gateway(classifier: Classifier, settings: Settings) -> AsyncIterator[Gateway]:
    regions = {each.name: each.region for each in settings.sources}
    quota = max(1, round(settings.outbox_megabytes * 10**6)) if settings.outbox_megabytes else None
    with (
        closing(Database(settings.state.absolute() / DATABASE)) as database,
        # At least two, so that one large photo does not hold up every other frame.
        closing(Workers(min(max(classifier.threads, 2), MAX_WORKERS))) as workers,
    ):
        async with aclosing(Committer(database)) as committer:
            token = ensure_token(settings.state)
            gateway = Gateway(classifier, database, committer, workers, token, quota, regions)
            await gateway.tokens.start()
            await gateway.subscriptions.start(settings.subscriptions)
            yield gateway


@asynccontextmanager
async def _sources_running(gateway: Gateway, settings: Settings) -> AsyncIterator[None]:
    tasks = []
    try:
        for each in settings.sources:
            stats = gateway.stats.add_source(each.name, each.kind)
            if not isinstance(each, SenderSettings):
                stats.connected = False
                source = make_source(each, settings.state)
                tasks.append(asyncio.create_task(keep_running(source, Ingest(gateway, stats))))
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
    lock: asyncio.Lock,
) -> None:
    async with lock:
        try:
            gateway.tokens.replace_local(ensure_token(state))
            if certificate:
                certificate.load()
            if isinstance(model, Path):
                await gateway.model.replace(await asyncio.to_thread(load, model))
        except (EdgesiftError, OSError) as error:
            refusal = (
                f"the reload was refused, so the old model stays, and a restart would be refused too: {error}"
            )
            log.warning("%s", refusal)
            raise GatewayError(refusal, 409) from None
        release_memory()
        log.info("reloaded")
