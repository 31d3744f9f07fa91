"""Sending files to a gateway, a few at a time."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path
from typing import TypeAlias

from edgesift.gateway.client import Client
from edgesift.gateway.errors import GatewayError, UnavailableError
from edgesift.gateway.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.messages import Receipt

IN_FLIGHT = 4
PAUSES_SECONDS = (0.25, 1, 4)
FAULTS_OF_THE_FILE = (400, 413)

Outcome: TypeAlias = Receipt | GatewayError


async def send_files(
    client: Client, paths: Iterable[Path], source: str
) -> AsyncIterator[tuple[Path, Outcome]]:
    """Each file's receipt or error, in the order given.

    A bad file does not stop the rest. Any other failure is raised, after the receipts of the files in flight.
    """
    unsent = iter(paths)
    in_flight: deque[tuple[Path, asyncio.Task[Outcome]]] = deque()
    failure = None
    try:
        while True:
            while not failure and len(in_flight) < IN_FLIGHT and (path := next(unsent, None)):
                in_flight.append((path, asyncio.create_task(_send(client, path, source))))
            if not in_flight:
                break
            path, task = in_flight.popleft()
            outcome = await task
            if isinstance(outcome, GatewayError) and outcome.status not in FAULTS_OF_THE_FILE:
                failure = failure or GatewayError(f"stopped at {path}: {outcome}", outcome.status)
            else:
                yield path, outcome
    finally:
        for _, task in in_flight:
            task.cancel()
    if failure:
        raise failure


async def _send(client: Client, path: Path, source: str) -> Outcome:
    try:
        # The key makes a second try harmless, even if the first went through and only its reply was lost.
        send = partial(client.send, _read(path), source, key=secrets.token_hex(8))
        for pause in PAUSES_SECONDS:
            try:
                return await send()
            except UnavailableError as error:
                await asyncio.sleep(pause if error.retry_after is None else error.retry_after)
        return await send()
    except GatewayError as error:
        return error


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FRAME_BYTES:
            raise GatewayError(f"the file is over the limit of {MAX_FRAME_BYTES // MIB} MiB", 413)
        with path.open("rb") as file:
            # A pipe has no size to check first.
            return file.read(-1 if path.is_file() else MAX_FRAME_BYTES + 1)
    except OSError as error:
        raise GatewayError(str(error.strerror)) from None
