"""The `camera` source, and a camera's whole frames for those who have no model."""

import importlib.util
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import NoReturn

from edgesift.errors import EdgesiftError, ImageError
from edgesift.gateway.sources.camera.frames import CameraError, FullFrame
from edgesift.gateway.sources.camera.http import HttpCamera, http_camera
from edgesift.gateway.sources.camera.rtsp import Stream, rtsp_stream
from edgesift.gateway.sources.camera.watch import LargeStream, Watch, accept_or_skip
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.images.decode.formats import open_image


class CameraSource:
    def __init__(self, settings: CameraSettings) -> None:
        if settings.is_rtsp and not importlib.util.find_spec("av"):
            raise EdgesiftError(f"the camera {settings.name!r} needs the extra edgesift[camera]")
        self._settings = settings

    async def frames(self) -> AsyncGenerator[FullFrame, None]:
        """A whole frame in each turn, until the camera fails with an EdgesiftError. Close it after use."""
        async with _connected(self._settings) as camera:
            async for frame in camera.frames():
                yield frame

    async def run(self, ingest: Ingest) -> NoReturn:
        async with _connected(self._settings) as camera:
            ingest.status(True)
            if isinstance(camera, Stream) and camera.codec != "mjpeg":
                async with aclosing(LargeStream(self._settings.large_stream, ingest)) as large:
                    await Watch(self._settings, ingest, camera, large).run()
            frames = camera.frames()
            while True:
                frame = await anext(frames)
                ingest.skipped(frame.skipped)
                await accept_or_skip(ingest, frame.image, frame.captured)

    async def check(self) -> str:
        found = await _first_picture(self._settings)
        large = self._settings.large_stream
        return f"{found}; forwards from {await _first_picture(large)}" if large else found


@asynccontextmanager
async def _connected(settings: CameraSettings) -> AsyncIterator[Stream | HttpCamera]:
    async with rtsp_stream(settings) if settings.is_rtsp else http_camera(settings) as camera:
        yield camera


async def _first_picture(settings: CameraSettings) -> str:
    async with _connected(settings) as camera, aclosing(camera.frames()) as frames:
        try:
            width, height = open_image(io.BytesIO((await anext(frames)).image)).size
        except ImageError as error:
            raise CameraError(settings, f"sent a bad picture: {error}") from None
        return f"{camera.description} of {width}×{height}"
