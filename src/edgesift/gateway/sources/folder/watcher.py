"""Frames from the files that appear in a folder. It is polled, which also works on network shares."""

import asyncio
import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from edgesift.errors import DataError, EdgesiftError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES, MIB
from edgesift.gateway.api.schemas import path_as_text
from edgesift.gateway.pipeline.inputs import Origin
from edgesift.gateway.sources.folder.seen_files import File, SeenFiles
from edgesift.gateway.sources.folder.truncation import Ending, ending
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.sources.settings import FolderSettings
from edgesift.gateway.util.thread_pool import in_background
from edgesift.images.decode.formats import has_image_suffix
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.walk import entries

UNKNOWN_ENDING_SECONDS = 60
REST_PER_SCAN = 10
"""A large folder is scanned less often, so that scanning takes about a tenth of a core."""
LONGEST_REST_SECONDS = 60
_TIMER_SECONDS = 0.001


@dataclass(slots=True)
class _Wait:
    """A file that is not yet taken. If it changes in any way, it is another file and waits anew."""

    since: float
    seconds: float
    problem: str = ""

    def is_over(self) -> bool:
        return not self.problem and time.monotonic() - self.since >= self.seconds


class FolderSource:
    def __init__(self, settings: FolderSettings, state: Path) -> None:
        self._settings = settings
        digest = hashlib.sha256(settings.name.encode()).hexdigest()[:16]
        self._seen_path = state / "folders" / f"{digest}.sqlite"
        self._waits: dict[File, _Wait] = {}
        self._last_scan_seconds = 0.0

    async def run(self, ingest: Ingest) -> NoReturn:
        try:
            with closing(SeenFiles(self._seen_path)) as seen:
                while True:
                    await self._sweep(ingest, seen)
        except (sqlite3.Error, OSError) as error:
            raise EdgesiftError(f"cannot record the files taken in {self._seen_path}: {error}") from None

    async def check(self) -> str:
        folder, problems = self._settings.path, list[str]()
        count = await in_background(lambda: sum(1 for _ in _images(folder, problems)))
        if self._settings.delete and not os.access(folder, os.W_OK):
            problems.append(f"`delete` is on, but {shown(folder)} cannot be written")
        if problems:
            raise EdgesiftError(problems[0])
        return f"a folder with {count:,} image{'s' * (count != 1)}"

    async def _sweep(self, ingest: Ingest, seen: SeenFiles) -> None:
        settle, started = self._settings.settle, time.monotonic()
        problems: list[str] = []
        files = await in_background(seen.not_taken, _images(self._settings.path, problems))
        scanned = time.monotonic()
        self._waits = {file: self._waits.get(file) or _Wait(scanned, settle) for file in sorted(files)}
        problems += [
            f"{shown(file.name)}: {wait.problem}" for file, wait in self._waits.items() if wait.problem
        ]
        if files and not ingest.has_subscriptions:
            problems.append("its files wait until there is a subscription")
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        ingest.status(True, problems[-1] + more if problems else "")
        # uvloop's timers may end a moment early, and later files would then overtake the first.
        while (left := scanned + settle - time.monotonic()) > 0:
            await asyncio.sleep(left + _TIMER_SECONDS)
        for file, wait in self._waits.items():
            if wait.is_over() and ingest.has_subscriptions:
                await self._take(ingest, seen, file, wait)
        # The quicker of two scans, since the first after a start, or a single hiccup, says little.
        rest = REST_PER_SCAN * min(scanned - started, self._last_scan_seconds)
        self._last_scan_seconds = scanned - started
        await asyncio.sleep(scanned + min(rest, LONGEST_REST_SECONDS) - time.monotonic())

    async def _take(self, ingest: Ingest, seen: SeenFiles, file: File, wait: _Wait) -> None:
        image = await in_background(self._read_whole, file, wait)
        if image is None:
            return
        key, path = f"file{file.fingerprints()[0]:+x}", path_as_text(file.name)
        outcome = await ingest.offer(image, Origin(key=key, path=path, modified=file.modified_ns / 1e9))
        if isinstance(outcome, GatewayError):
            wait.problem = str(outcome)
        else:
            # The file is all that is left of a frame that some subscription had no room for.
            await in_background(self._finish, seen, file, self._settings.delete and not outcome.missed_by)

    def _read_whole(self, file: File, wait: _Wait) -> bytes | None:
        """The file's bytes, unless someone may still be writing it."""
        if file.size > MAX_FRAME_BYTES:
            wait.problem = f"it is over the limit of {MAX_FRAME_BYTES // MIB} MiB"
            return None
        try:
            with (self._settings.path / file.name).open("rb") as opened:
                image = opened.read(file.size)
                if File.of(file.name, os.fstat(opened.fileno())) != file:
                    return None
        except PermissionError as error:
            wait.problem = str(error.strerror)
            return None
        except OSError:  # It has moved, or its share has dropped out.
            return None
        match ending(image):
            case Ending.CUT_OFF:
                wait.problem = "it is cut off, or its upload has stalled"
            case Ending.UNKNOWN:
                wait.seconds = max(wait.seconds, UNKNOWN_ENDING_SECONDS)
        return image if wait.is_over() else None

    def _finish(self, seen: SeenFiles, file: File, deletes: bool) -> None:
        path = self._settings.path / file.name
        # A file that cannot be deleted goes on record like any other.
        with suppress(OSError):
            if deletes and File.of(file.name, path.lstat()) == file:
                return path.unlink()
        return seen.add(file)


def _images(top: Path, problems: list[str]) -> Iterator[File]:
    """Links are not followed, so whoever uploads cannot have other files sent or deleted."""
    folders = [""]
    while folders:
        below = folders.pop()
        try:
            found = entries(str(top / below))
        except DataError as error:
            if not below:
                raise
            problems.append(str(error))
            continue
        for entry in found:
            with suppress(OSError):  # It has just moved.
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{below}{entry.name}/")
                elif has_image_suffix(entry.name) and entry.is_file(follow_symlinks=False):
                    yield File.of(below + entry.name, os.lstat(entry.path))
