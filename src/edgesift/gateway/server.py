"""Starting, reloading and stopping a gateway."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import DEFAULT_MODEL, parse
from edgesift.gateway.daemon import release_memory
from edgesift.gateway.deliveries.dispatcher import Dispatcher
from edgesift.gateway.net.addresses import listen_on, local_urls, url_of
from edgesift.gateway.net.tls import Certificate
from edgesift.gateway.served_models import ServedModels
from edgesift.gateway.service import Gateway
from edgesift.gateway.settings import SenderSettings, Settings
from edgesift.gateway.sources import make_source
from edgesift.gateway.sources.ingest import Ingest, keep_running
from edgesift.gateway.sources.settings import MqttSettings
from edgesift.gateway.state_dir import DATABASE, ensure_token, make_private_folder, record_address
from edgesift.gateway.stats import Stats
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
    reload: Callable[..., Awaitable[None]] = field(repr=False)
    """Read the token, the certificate and the models from their files again, or raise GatewayError.

    Given a model's name, it reads only that.
    """


@asynccontextmanager
async def serving(
    model: Classifier | Path | None, listen: str, state: Path, **more: Any
) -> AsyncIterator[RunningGateway]:
    """Run a gateway for the length of the block. "localhost:0" takes a free port on loopback.

    `more` takes the other keys of the config file.
    """
    settings = parse(Settings, {"listen": listen, "state": state, **more})
    models, certificate = settings.all_models(model), certificate_of(settings)
    with listen_on(listen, settings.allow_plain_http or bool(certificate)) as listener:
        make_private_folder(settings.state)
        async with open_gateway(model, settings) as gateway:
            listening = url_of(listener, "https" if certificate else "http")
            record_address(settings.state, listening)
            reload = partial(_reload, gateway, models, settings.state, certificate, asyncio.Lock())
            app = Routes(gateway, settings.state, reload).application()
            async with serve_http(app, listener, certificate.context if certificate else None):
                try:
                    async with aclosing(Dispatcher(gateway)), _sources_running(gateway, settings):
                        url = str(local_urls(listening)[0])
                        yield RunningGateway(url, ensure_token(settings.state), listening, reload)
                finally:
                    gateway.end_waits()


def certificate_of(settings: Settings) -> Certificate | None:
    if settings.tls_key and not settings.tls_cert:
        raise EdgesiftError("a TLS key needs its certificate: add --tls-cert")
    return Certificate(settings.tls_cert, settings.tls_key) if settings.tls_cert else None


def new_stats(settings: Settings) -> Stats:
    stats = Stats(
        [
            each.topic
            for each in settings.sources
            if isinstance(each, MqttSettings) and {"+", "#"} & set(each.topic)
        ]
    )
    for each in settings.sources:
        stats.add_source(each.name, each.kind)
    return stats


@asynccontextmanager
async def open_gateway(model: Classifier | Path | None, settings: Settings) -> AsyncIterator[Gateway]:
    classifiers = {
        name: load(each) if isinstance(each, Path) else each
        for name, each in settings.all_models(model).items()
    }
    models = ServedModels(classifiers, {each.name: each.region for each in settings.sources})
    quota = max(1, round(settings.outbox_megabytes * 10**6)) if settings.outbox_megabytes else None
    # At least two, so that one large photo does not hold up every other frame.
    threads = min(max(2, *(each.threads for each in classifiers.values())), MAX_WORKERS)
    # Or a model would stay in memory after a reload.
    del classifiers
    with (
        closing(Database(settings.state.absolute() / DATABASE)) as database,
        closing(Workers(threads)) as workers,
    ):
        async with aclosing(Committer(database)) as committer:
            token, stats = ensure_token(settings.state), new_stats(settings)
            with closing(Gateway(models, stats, database, committer, workers, token, quota)) as gateway:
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
    models: Mapping[str, Classifier | Path],
    state: Path,
    certificate: Certificate | None,
    lock: asyncio.Lock,
    only: str | None = None,
) -> None:
    """Each model stands alone: one that is refused keeps no other from being replaced."""
    refusals = []

    @contextmanager
    def refusing(name: str) -> Iterator[None]:
        try:
            yield
        except (EdgesiftError, OSError) as error:
            which = "" if name == DEFAULT_MODEL else f" {name!r}"
            refusals.append(f"the old model{which} stays, and a restart would be refused too: {error}")

    async with lock:
        names = [gateway.models.compiler(only).name] if only else list(models)
        with refusing(DEFAULT_MODEL):
            if not only:
                gateway.tokens.replace_local(ensure_token(state))
            if certificate and not only:
                certificate.load()
        for name in [] if refusals else names:
            if isinstance(path := models[name], Path):
                with refusing(name):
                    await gateway.models.replace(name, await asyncio.to_thread(load, path))
        release_memory()
        if refusals:
            log.warning("%s", refusal := f"the reload was refused, so {'; '.join(refusals)}")
            raise GatewayError(refusal, 409)
        log.info("reloaded")
