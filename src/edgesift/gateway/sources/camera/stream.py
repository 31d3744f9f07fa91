"""Frames from an RTSP or MJPEG camera. Each is the newest there is, so a slow gateway never falls behind."""

import asyncio
import errno
import importlib.util
import json
import os
import ssl
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote

from PIL import Image

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.pipeline.decoding import to_jpeg
from edgesift.gateway.pipeline.inputs import Origin, Picture
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.sources.settings import CameraSettings

CAPTURE_PROGRAM = Path(__file__).with_name("capture_process.py")
JPEG_QUALITY = 90


class _Frame(NamedTuple):
    data: bytes
    captured: float
    number: int
    """Counts all the frames that the camera has sent."""
    shape: tuple[int, int, int] | None = None
    """The width, height and bytes in a row of RGB `data`. Without it, `data` is the camera's own JPEG."""


class CameraSource:
    def __init__(self, settings: CameraSettings) -> None:
        if not importlib.util.find_spec("av"):
            raise EdgesiftError(f"the camera {settings.name!r} needs the extra edgesift[camera]")
        self._settings = settings

    async def run(self, ingest: Ingest) -> NoReturn:
        period = 1 / self._settings.fps
        async with _capture_process(self._settings) as process:
            frame = await self._newest(process)
            ingest.status(True)
            due = time.monotonic()
            while True:
                await _submit(ingest, frame)
                missed = max(0, int((time.monotonic() - due) / period) - 1)
                due += (missed + 1) * period
                await asyncio.sleep(due - time.monotonic())
                last_number = frame.number
                frame = await self._newest(process)
                # A turn in which a slow camera sent nothing is no skipped frame.
                if skipped := min(missed, frame.number - last_number - 1):
                    ingest.skipped(skipped)

    async def _newest(self, process: asyncio.subprocess.Process) -> _Frame:
        assert process.stdin and process.stdout
        # If it has ended, its last message is still there to read.
        if not process.stdin.is_closing():
            process.stdin.write(b"\n")
        try:
            async with asyncio.timeout(self._settings.timeout):
                facts = json.loads(await process.stdout.readuntil())
                data = await process.stdout.readexactly(facts.pop("size"))
            if "problem" not in facts:
                return _Frame(data, **facts)
            problem = f"failed: {self._explained(facts['problem'])}"
        except TimeoutError:
            problem = f"sent no picture for {self._settings.timeout:g} s"
        except asyncio.IncompleteReadError:
            problem = f"lost its decoder, which ended with status {await process.wait()}"
        raise EdgesiftError(f"the camera at {self._settings.origin} {problem}")

    def _explained(self, problem: str) -> str:
        """FFmpeg's words for two common mistakes name neither."""
        if problem == os.strerror(errno.EIO) and self._settings.uses_tls:
            return f"{problem}; its certificate may not be trusted (see ca_file)"
        if problem.startswith("Invalid data"):
            return f"it sends no {'RTSP' if self._settings.is_rtsp else 'MJPEG'} stream at that address"
        return problem


async def _submit(ingest: Ingest, frame: _Frame) -> None:
    origin = Origin(captured=frame.captured)
    try:
        if frame.shape:
            width, height, row = frame.shape
            picture = await asyncio.to_thread(
                Image.frombytes, "RGB", (width, height), frame.data, "raw", "RGB", row
            )
            await ingest.accept(Picture(picture, partial(to_jpeg, picture, JPEG_QUALITY)), origin)
        else:
            await ingest.accept(frame.data, origin)
    except UnavailableError:
        ingest.skipped()
    except GatewayError:
        pass  # The gateway has counted the bad frame, and the next may be sound.


@asynccontextmanager
async def _capture_process(settings: CameraSettings) -> AsyncIterator[asyncio.subprocess.Process]:
    process = await asyncio.create_subprocess_exec(
        # -P keeps this folder's modules from hiding others of their names.
        *(sys.executable, "-P", CAPTURE_PROGRAM),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # FFmpeg's messages may hold the password.
        stderr=asyncio.subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
        limit=MIB,
        # Ctrl-C is for the gateway, which then ends this process.
        start_new_session=True,
    )
    try:
        assert process.stdin
        # Not as an argument, which any user of the machine could read.
        process.stdin.write(json.dumps(_open_arguments(settings)).encode() + b"\n")
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def _open_arguments(settings: CameraSettings) -> dict[str, Any]:
    origin = settings.origin
    login = ":".join(quote(part, safe="") for part in settings.login) + "@" if settings.login else ""
    # Without these, FFmpeg studies the first seconds of a stream before it gives a frame.
    options = {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}
    if settings.is_rtsp:
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    if settings.uses_tls:
        options["tls_verify"] = str(int(settings.verify_tls))
        if ca_file := settings.ca_file or ssl.get_default_verify_paths().cafile:
            options["ca_file"] = str(ca_file)
    return {
        "file": f"{origin.scheme}://{login}{origin.raw_authority}{settings.target}",
        "format": "rtsp" if settings.is_rtsp else "mpjpeg",
        "container_options": options,
    }
