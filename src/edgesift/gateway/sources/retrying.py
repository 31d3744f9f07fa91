"""Restarting a source that fails, and retrying a frame while the gateway is full."""

import time
from typing import NoReturn

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.inputs import Origin
from edgesift.gateway.sources.base import Source
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.util.backoff import Backoff

STEADY_SECONDS = 60


async def keep_running(source: Source, ingest: Ingest) -> NoReturn:
    backoff = Backoff()
    while True:
        started = time.monotonic()
        try:
            await source.run(ingest)
        except EdgesiftError as error:
            ingest.status(False, str(error))
        except Exception as error:
            # Only the type is told, since a library's message may hold a password.
            ingest.status(False, f"it failed with {type(error).__name__}, and will start again")
        # Not on connecting, or a peer that accepts and then fails would be hammered.
        if time.monotonic() - started > STEADY_SECONDS:
            backoff.reset()
        await backoff.wait()


async def offer(ingest: Ingest, image: bytes, origin: Origin) -> Receipt | GatewayError:
    """Offer a frame until the gateway has room. Returns the reason if the frame itself is bad."""
    backoff = Backoff(longest=5)
    while True:
        try:
            return await ingest.accept(image, origin)
        except UnavailableError:
            await backoff.wait()
        except GatewayError as error:
            return error
