"""Collecting a subscription's frames into a folder. A frame is on the disk before it is acknowledged."""

import asyncio
import hashlib
import itertools
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from edgesift.files import replacing
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Delivery
from edgesift.gateway.client.http import Client
from edgesift.gateway.util.backoff import Backoff
from edgesift.images.decode.formats import suffix_of
from edgesift.inbox import InboxFrame, Reason, record_reason, slug

PAGE = 64
IN_FLIGHT = 4
POLL_SECONDS = 30
LONGEST_PAUSE_SECONDS = 10
GIVE_UP_SECONDS = 60
"""How long a run that should end by itself waits for a gateway that has gone."""


@dataclass
class Receiver:
    client: Client
    name: str
    folder: Path
    on_saved: Callable[[Delivery, Path], None]
    on_problem: Callable[[str], None]
    _saved: list[str] = field(default_factory=list, init=False)

    async def run(self, once: bool) -> None:
        """Collect for ever or, if `once`, until nothing is waiting."""
        lost_at, backoff = None, Backoff(longest=LONGEST_PAUSE_SECONDS)
        while True:
            try:
                # After an outage, ask without waiting, to learn at once that the gateway is back.
                found = await self._collect(wait=0 if once or lost_at else POLL_SECONDS)
            except UnavailableError as error:
                if lost_at is None:
                    lost_at = time.monotonic()
                    self.on_problem(f"{error}; trying again")
                if once and time.monotonic() - lost_at > GIVE_UP_SECONDS:
                    raise
                await backoff.wait(error.retry_after)
                continue
            if lost_at:
                lost_at = None
                backoff.reset()
                self.on_problem("the gateway is back")
            if once and not found:
                return

    async def _collect(self, wait: float) -> bool:
        # What was saved before a link dropped need not cross it again.
        await self._acknowledge()
        frames = await self.client.frames(self.name, PAGE, wait)
        unsaved = iter(frames)

        async def save_in_turn() -> None:
            for frame in unsaved:
                await self._save(frame)

        for failure in await asyncio.gather(
            *(save_in_turn() for _ in range(IN_FLIGHT)), return_exceptions=True
        ):
            if failure:
                raise failure
        await self._acknowledge()
        return bool(frames)

    async def _save(self, frame: Delivery) -> None:
        try:
            data = await self.client.fetch(frame.id)
        except GatewayError as error:
            # Another reader of this subscription has acknowledged it since it was listed.
            if error.status == 404:
                return
            raise
        if len(data) != frame.size:
            raise GatewayError(f"frame {frame.id} came with {len(data)} of its {frame.size} bytes", 502)
        self.on_saved(frame, await asyncio.to_thread(save_frame, self.folder, frame, data))
        self._saved.append(frame.id)

    async def _acknowledge(self) -> None:
        if self._saved:
            await self.client.acknowledge(self.name, self._saved)
            self._saved.clear()


def save_frame(folder: Path, frame: Delivery, data: bytes) -> Path:
    """Write a frame durably. One that comes twice is kept once, and a different file is never replaced."""
    reason: Reason = (
        "audit"
        if frame.audit
        else "context"
        if frame.context
        else "unfamiliar"
        if frame.unfamiliar
        else "matched"
    )
    entry = InboxFrame(
        frame.captured or frame.received, frame.source, frame.label, frame.id, reason, frame.audit_rate
    )
    # First, so that no frame lies here without its reason.
    record_reason(folder, entry)
    stem = entry.stem
    suffix = suffix_of(data)
    paths = (folder / f"{stem}{f'_{copy}' if copy else ''}{suffix}" for copy in itertools.count())
    path = next(path for path in paths if not os.path.lexists(path) or _holds(path, data))
    # Written again even if it is there, since the run that wrote it may have died before it synced.
    with replacing(path) as file:
        file.write(data)
    return path


def default_name(folder: Path) -> str:
    """The same for each run into one folder of one machine, and different for any other."""
    host, folder = socket.gethostname(), folder.resolve()
    digest = hashlib.sha256(os.fsencode(f"{host}\0{folder}")).hexdigest()[:8]
    return f"{slug(host, 24)}-{slug(folder.name, 24)}-{digest}"


def _holds(path: Path, data: bytes) -> bool:
    return (
        not path.is_symlink()
        and path.is_file()
        and path.stat().st_size == len(data)
        and path.read_bytes() == data
    )
