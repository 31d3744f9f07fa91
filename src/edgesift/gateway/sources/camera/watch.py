"""Feeding a video stream to the gateway, and decoding little of it while the scene is still."""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin
from edgesift.gateway.sources.camera.frames import CameraError
from edgesift.gateway.sources.camera.motion import MotionDetector
from edgesift.gateway.sources.camera.rtsp import Stream, rtsp_stream, unix_time
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.gateway.util.backoff import Backoff
from edgesift.model import Array
from edgesift.preprocessing import Preprocessing
from edgesift.streams.schedule import Turn

ALERT_SECONDS = 0.9
"""After a change, every turn is decoded for this long."""
CONFIRM_SECONDS = 5


class LargeStream:
    """The stream that wanted frames are taken from, if there is one. Its failures cost no frame."""

    def __init__(self, settings: CameraSettings | None, ingest: Ingest) -> None:
        self.stream: Stream | None = None
        self._tasks = [asyncio.create_task(self._keep_open(settings, ingest))] if settings else []

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep_open(self, settings: CameraSettings, ingest: Ingest) -> NoReturn:
        backoff = Backoff()
        while True:
            try:
                async with rtsp_stream(settings, has_turns=False) as self.stream:
                    ingest.status(True)
                    while True:
                        await asyncio.sleep(CONFIRM_SECONDS)
                        await self.stream.confirm()
                        backoff.reset()
            except EdgesiftError as error:
                self.stream = None
                ingest.status(True, f"small frames are forwarded, since for `forward_url` {error}")
            await backoff.wait()


class Watch:
    def __init__(self, settings: CameraSettings, ingest: Ingest, stream: Stream, large: LargeStream) -> None:
        self._settings, self._ingest, self._stream, self._large = settings, ingest, stream, large
        self._detectors: dict[Preprocessing, MotionDetector] = {}
        self._wanted_by: set[str] = set()
        self._unreleased: set[float] = set()
        self._changed_at, self._bytes_handed_in = math.inf, 0
        self._is_behind = False

    async def run(self) -> NoReturn:
        is_still = False
        while True:
            turn, passed, skipped = await self._stream.next_turn(is_still, self._is_behind)
            self._ingest.skipped(skipped)
            inputs = await self._stream.inputs(turn.at, self._ingest.preprocessings)
            if inputs is None or self._has_changed(inputs, turn.at):
                await self._trace_back(turn, passed)
            wanted_before = self._wanted_by
            await self._hand_in(turn, inputs)
            # A model may see what is too faint to count as a change.
            if self._wanted_by - wanted_before:
                await self._trace_back(turn, passed)
            is_still = self._settings.skip_still and turn.at - self._changed_at > ALERT_SECONDS

    def _has_changed(self, inputs: dict[Preprocessing, Array], at: float) -> bool:
        known = self._detectors
        self._detectors = {
            key: known.get(key) or MotionDetector(pixels, at) for key, pixels in inputs.items()
        }
        # A wanted subject that keeps moving in one place must not come to count as usual.
        changes = [
            key not in known or known[key].has_changed(pixels, at, discounts_usual=not self._wanted_by)
            for key, pixels in inputs.items()
        ]
        return any(changes)

    async def _trace_back(self, turn: Turn, passed: list[Turn]) -> None:
        self._changed_at = turn.at
        while passed:
            earlier = passed.pop(0)
            await self._hand_in(earlier, await self._stream.inputs(earlier.at, self._ingest.preprocessings))

    async def _hand_in(self, turn: Turn, inputs: dict[Preprocessing, Array] | None) -> None:
        if inputs is None:
            self._ingest.skipped()
            return
        size = max(0, turn.bytes_before - self._bytes_handed_in)
        self._bytes_handed_in += size
        self._unreleased.add(turn.at)
        frame = LazyFrame(inputs, partial(self._jpeg, turn.at), partial(self._release, turn.at), size)
        started = time.monotonic()
        receipt = await accept_or_skip(self._ingest, frame, unix_time(turn.at))
        self._is_behind = time.monotonic() - started > 1 / self._settings.fps
        self._wanted_by = {*receipt.forwarded_to, *receipt.missed_by} if receipt else set()
        for stream in filter(None, (self._stream, self._large.stream)):
            stream.hold_from(min(self._unreleased, default=None))

    async def _jpeg(self, at: float) -> bytes:
        # A small picture is better than none.
        with suppress(EdgesiftError):
            if self._large.stream and (image := await self._large.stream.jpeg(at)):
                return image
        if image := await self._stream.jpeg(at):
            return image
        raise CameraError(self._settings, "has sent more since that frame than can be kept")

    def _release(self, at: float) -> None:
        self._unreleased.discard(at)


async def accept_or_skip(ingest: Ingest, frame: bytes | LazyFrame, captured: float) -> Receipt | None:
    try:
        return await ingest.accept(frame, Origin(captured=captured))
    except UnavailableError:
        ingest.skipped()
    except GatewayError:
        pass  # The gateway has counted the bad frame, and the next may be sound.
    return None
