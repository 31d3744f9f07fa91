"""A camera's RTSP stream, which `edgesift.streams` holds open in a process of its own."""

import asyncio
import errno
import json
import math
import os
import ssl
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import astuple
from typing import Any
from urllib.parse import quote

import numpy as np

from edgesift.gateway.api.limits import MIB
from edgesift.gateway.sources.camera.frames import CameraError, FullFrame, refusal, silence
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.model import Array
from edgesift.preprocessing import Preprocessing
from edgesift.streams import SILENT
from edgesift.streams.schedule import Choice, Turn

_CODECS = {"h264": "H.264", "hevc": "H.265", "mjpeg": "MJPEG"}


class Stream:
    """A frame is known by its time of arrival on the monotonic clock. None stands for one that is gone."""

    def __init__(self, settings: CameraSettings, process: asyncio.subprocess.Process) -> None:
        self._settings, self._process = settings, process
        self._one_call = asyncio.Lock()
        self._failure: CameraError | None = None
        self.codec = ""

    @property
    def description(self) -> str:
        return f"{_CODECS.get(self.codec, self.codec)} video"

    async def confirm(self) -> None:
        """Wait for the first keyframe, and raise if the camera has failed since."""
        self.codec = (await self._call("codec"))[0]["codec"]

    async def aclose(self) -> None:
        self._failure = self._failure or CameraError(self._settings, "was disconnected")
        with suppress(ProcessLookupError):
            self._process.kill()
        async with self._one_call:
            await self._process.communicate()

    async def next_turn(self, is_still: bool, is_behind: bool) -> Choice:
        # The process sees the packets between turns, so it is the one to notice silence.
        facts, _ = await self._call("next_turn", is_still, is_behind, wait=2 / self._settings.fps + 10)
        turn, passed, skipped = facts["choice"]
        return Choice(Turn(*turn), [Turn(*each) for each in passed], skipped)

    async def inputs(self, at: float, wanted: Sequence[Preprocessing]) -> dict[Preprocessing, Array] | None:
        _, data = await self._call("inputs", at, list(map(astuple, wanted)))
        if not data:
            return None
        ends = np.cumsum([math.prod(settings.shape) for settings in wanted])
        parts = np.split(np.frombuffer(bytearray(data), np.uint8), ends[:-1])
        return {settings: part.reshape(settings.shape) for settings, part in zip(wanted, parts, strict=True)}

    async def jpeg(self, at: float) -> bytes | None:
        return (await self._call("jpeg", at))[1] or None

    def hold_from(self, at: float | None) -> None:
        """Keep the frames from this time on, besides those of the last turn."""
        self.send(["hold_from", [at]])

    async def frames(self) -> AsyncGenerator[FullFrame, None]:
        """One in each turn, still or not."""
        is_behind = False
        while True:
            turn, _, skipped = await self.next_turn(False, is_behind)
            if image := await self.jpeg(turn.at):
                handed_over = time.monotonic()
                yield FullFrame(image, unix_time(turn.at), skipped)
                is_behind = time.monotonic() - handed_over > 1 / self._settings.fps

    def send(self, message: object) -> None:
        assert self._process.stdin
        # If it has ended, its last message is still there to read.
        if not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _call(self, method: str, *arguments: object, wait: float = 0) -> tuple[dict[str, Any], bytes]:
        assert self._process.stdout
        async with self._one_call:
            if self._failure is None:
                self.send([method, arguments])
                try:
                    async with asyncio.timeout(self._settings.timeout + wait):
                        facts = json.loads(await self._process.stdout.readuntil())
                        data = await self._process.stdout.readexactly(facts["size"])
                    if "problem" not in facts:
                        return facts, data
                    self._failure = self._explained(facts["problem"])
                except TimeoutError:
                    self._failure = silence(self._settings)
                except asyncio.IncompleteReadError:
                    problem = f"lost its decoder, which ended with status {await self._process.wait()}"
                    self._failure = CameraError(self._settings, problem)
            # Again for each later call, which could otherwise get the reply to this one.
            raise self._failure.with_traceback(None)

    def _explained(self, problem: str) -> CameraError:
        """FFmpeg's words for the common mistakes name none of them."""
        if problem == SILENT:
            return silence(self._settings)
        if "401" in problem:
            return refusal(self._settings)
        if problem == os.strerror(errno.EIO) and self._settings.uses_tls:
            problem += "; its certificate may not be trusted (see ca_file)"
        elif problem.startswith("Invalid data"):
            problem = "it sends no RTSP stream at that address"
        return CameraError(self._settings, f"failed: {problem}")


def unix_time(at: float) -> float:
    return at + time.time() - time.monotonic()


@asynccontextmanager
async def rtsp_stream(settings: CameraSettings, has_turns: bool = True) -> AsyncIterator[Stream]:
    """It has had its first keyframe. Without turns, it only holds its last seconds, ready to be asked for."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    # Left alone, glibc keeps blocks as large as a whole picture once one has been made.
    environment |= {"MALLOC_MMAP_THRESHOLD_": str(MIB), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "edgesift.streams"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # FFmpeg's messages may hold the password.
        stderr=asyncio.subprocess.DEVNULL,
        env=environment,
        limit=MIB,
        # Ctrl-C is for the gateway, which then ends this process.
        start_new_session=True,
    )
    async with aclosing(Stream(settings, process)) as stream:
        period = 1 / settings.fps if has_turns else None
        # Not as an argument, which any user of the machine could read.
        stream.send([_open_arguments(settings), settings.hardware, period, settings.timeout])
        await stream.confirm()
        yield stream


def _open_arguments(settings: CameraSettings) -> dict[str, Any]:
    origin = settings.origin
    login = ":".join(quote(part, safe="") for part in settings.login) + "@" if settings.login else ""
    # Without these, FFmpeg studies the first seconds of a stream before it gives a frame.
    options = {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}
    options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    if settings.uses_tls:
        options["tls_verify"] = str(int(settings.verify_tls))
        if ca_file := settings.ca_file or ssl.get_default_verify_paths().cafile:
            options["ca_file"] = str(ca_file)
    file = f"{origin.scheme}://{login}{origin.raw_authority}{settings.target}"
    return {"file": file, "format": "rtsp", "container_options": options}
