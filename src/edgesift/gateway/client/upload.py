"""Sending files to a gateway. They go one at a time, since what is skipped depends on their order."""

import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edgesift.errors import ImageError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.api.schemas import Receipt, path_as_text
from edgesift.gateway.client.http import Client
from edgesift.gateway.util.backoff import Backoff
from edgesift.images.decode.pixels import shown
from edgesift.images.video import has_video_suffix, video_frames

RETRIES, FIRST_PAUSE_SECONDS = 3, 1
FAULTS_OF_THE_FILE = (400, 413)


class Place(NamedTuple):
    path: Path
    offset: float | None = None
    """Seconds into a video."""


class _Frame(NamedTuple):
    image: bytes
    modified: float
    captured: float | None = None
    offset: float | None = None


async def send_files(
    client: Client, paths: Iterable[Path], source: str, again: bool = False, fps: float = 1
) -> AsyncIterator[tuple[Place, Receipt | GatewayError]]:
    """Each frame's receipt, or its file's error.

    A bad file does not stop the rest, and any other failure is raised. A file that was sent before is not
    forwarded twice, unless `again`.
    """
    for path in paths:
        # Of the name alone, so that a card may be mounted elsewhere the next time.
        key = secrets.token_hex(8) if again else hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
        try:
            for frame in _frames(path, fps):
                yield Place(path, frame.offset), await _send(client, path, frame, source, key)
        except GatewayError as error:
            if error.status not in FAULTS_OF_THE_FILE:
                raise GatewayError(f"stopped at {path}: {error}", error.status) from None
            yield Place(path), error


async def _send(client: Client, path: Path, frame: _Frame, source: str, key: str) -> Receipt:
    send = partial(
        client.send,
        frame.image,
        source,
        # A still scene gives the same bytes again.
        key=key if frame.offset is None else f"{key}-{round(1000 * frame.offset)}",
        captured=frame.captured,
        modified=frame.modified,
        path=path_as_text(path.as_posix()),
    )
    backoff = Backoff(FIRST_PAUSE_SECONDS)
    for _ in range(RETRIES):
        try:
            return await send()
        except UnavailableError as error:
            await backoff.wait(error.retry_after)
    return await send()


def _frames(path: Path, fps: float) -> Iterator[_Frame]:
    try:
        status = path.stat()
        if has_video_suffix(path.name):
            for frame in video_frames(path, fps):
                captured = frame.captured.timestamp() if frame.captured else None
                yield _Frame(frame.jpeg(), status.st_mtime + frame.offset, captured, frame.offset)
            return
        if status.st_size > MAX_FRAME_BYTES:
            raise GatewayError(f"the file is over the limit of {MAX_FRAME_BYTES // MIB} MiB", 413)
        with path.open("rb") as file:
            # A pipe has no size to check first.
            yield _Frame(file.read(-1 if path.is_file() else MAX_FRAME_BYTES + 1), status.st_mtime)
    except OSError as error:
        raise GatewayError(str(error.strerror)) from None
    except ImageError as error:
        raise GatewayError(str(error).removeprefix(f"{shown(path)}: ")) from None
