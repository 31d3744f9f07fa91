"""Sending files to a gateway. They go one at a time, since what is skipped depends on their order."""

import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path

from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.api.schemas import Receipt, path_as_text
from edgesift.gateway.client.http import Client
from edgesift.gateway.util.backoff import Backoff

RETRIES, FIRST_PAUSE_SECONDS = 3, 1
FAULTS_OF_THE_FILE = (400, 413)


async def send_files(
    client: Client, paths: Iterable[Path], source: str, again: bool = False
) -> AsyncIterator[tuple[Path, Receipt | GatewayError]]:
    """Each file's receipt or error. A bad file does not stop the rest, and any other failure is raised.

    A file that was sent before is not forwarded twice, unless `again`.
    """
    for path in paths:
        # Of the name alone, so that a card may be mounted elsewhere the next time.
        key = secrets.token_hex(8) if again else hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
        try:
            yield path, await _send(client, path, source, key)
        except GatewayError as error:
            if error.status not in FAULTS_OF_THE_FILE:
                raise GatewayError(f"stopped at {path}: {error}", error.status) from None
            yield path, error


async def _send(client: Client, path: Path, source: str, key: str) -> Receipt:
    image, modified = _read(path)
    send = partial(client.send, image, source, key=key, modified=modified, path=path_as_text(path.as_posix()))
    backoff = Backoff(FIRST_PAUSE_SECONDS)
    for _ in range(RETRIES):
        try:
            return await send()
        except UnavailableError as error:
            await backoff.wait(error.retry_after)
    return await send()


def _read(path: Path) -> tuple[bytes, float]:
    """The bytes and the time of the last change."""
    try:
        if (status := path.stat()).st_size > MAX_FRAME_BYTES:
            raise GatewayError(f"the file is over the limit of {MAX_FRAME_BYTES // MIB} MiB", 413)
        with path.open("rb") as file:
            # A pipe has no size to check first.
            return file.read(-1 if path.is_file() else MAX_FRAME_BYTES + 1), status.st_mtime
    except OSError as error:
        raise GatewayError(str(error.strerror)) from None
