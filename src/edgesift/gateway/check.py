"""Trying a gateway's settings, models, sources and deliveries. It changes nothing, and may run beside one."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edgesift.errors import EdgesiftError, listed
from edgesift.gateway.api.destinations import Destination, SubscriptionSpec
from edgesift.gateway.api.schemas import DEFAULT_MODEL
from edgesift.gateway.deliveries import make_transport
from edgesift.gateway.net.addresses import PortTakenError, listen_on
from edgesift.gateway.served_models import ServedModels
from edgesift.gateway.server import certificate_of, new_stats
from edgesift.gateway.settings import SenderSettings, Settings
from edgesift.gateway.sources import make_source
from edgesift.gateway.sources.settings import SourceSettings
from edgesift.gateway.state_dir import check_private_folder, recorded_address
from edgesift.runtime import Classifier, load

AT_ONCE = 8
"""Each camera takes a process."""


class Finding(NamedTuple):
    subject: str
    is_sound: bool
    remark: str


async def check(model: Path | None, settings: Settings) -> AsyncIterator[Finding]:
    """One for each part, so that no fault hides another."""
    paths, classifiers = settings.all_models(model), dict[str, Classifier]()
    yield await _tried("listen", partial(_check_listening, settings))
    yield await _tried("state", partial(_check_state, settings.state))
    for name, path in paths.items():
        yield await _tried(f"model {name}", partial(_load, name, path, classifiers))
    models = ServedModels(classifiers, {})
    for name, spec in settings.subscriptions.items():
        yield await _tried(f"subscription {name}", partial(_check_rule, spec, settings, models, len(paths)))

    turns = asyncio.Semaphore(AT_ONCE)

    async def in_turn(subject: str, attempt: Callable[[], Awaitable[str | None]]) -> Finding:
        async with turns:
            return await _tried(subject, attempt)

    attempts = {
        f"source {each.name}": partial(_check_source, each, settings.state) for each in settings.sources
    }
    attempts |= {
        f"delivery {name}": partial(_check_delivery, spec.deliver)
        for name, spec in settings.subscriptions.items()
        if spec.deliver
    }
    for task in [asyncio.create_task(in_turn(*each)) for each in attempts.items()]:
        yield await task


async def _tried(subject: str, attempt: Callable[[], Awaitable[str | None]]) -> Finding:
    try:
        return Finding(subject, True, await attempt() or "")
    except (EdgesiftError, OSError) as error:
        return Finding(subject, False, str(error))
    except Exception as error:
        # Only the type is told, since a library's message may hold a password.
        return Finding(subject, False, f"it failed with {type(error).__name__}")


async def _check_listening(settings: Settings) -> str:
    certificate = certificate_of(settings)
    try:
        listen_on(settings.listen, settings.allow_plain_http or bool(certificate)).close()
    except PortTakenError as error:
        if not (recorded_address(settings.state) or "").endswith(f":{error.port}"):
            raise
        return f"{settings.listen} is in use, as it is while this gateway runs"
    return settings.listen


async def _check_state(folder: Path) -> str:
    check_private_folder(folder)
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise EdgesiftError(f"cannot write in {nearest}")
    return str(folder)


async def _load(name: str, model: Classifier | Path, classifiers: dict[str, Classifier]) -> str:
    classifiers[name] = load(model) if isinstance(model, Path) else model
    return f"knows {listed(classifiers[name].classes)}"


async def _check_rule(spec: SubscriptionSpec, settings: Settings, models: ServedModels, count: int) -> str:
    if problem := new_stats(settings).unknown_source(spec):
        raise EdgesiftError(problem)
    if len(models.compilers) < count and (spec.model or DEFAULT_MODEL) not in models.compilers:
        raise EdgesiftError("its rule was not tried, since it names no model that loads")
    return models.compile(spec).promise


async def _check_source(source: SenderSettings | SourceSettings, state: Path) -> str | None:
    if isinstance(source, SenderSettings):
        return "it posts its own frames"
    return await make_source(source, state).check()


async def _check_delivery(destination: Destination) -> str | None:
    async with aclosing(make_transport(destination)) as transport:
        return await transport.check()
