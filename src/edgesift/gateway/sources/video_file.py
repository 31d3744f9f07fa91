"""A video file, played once at its own pace as if it were a camera, for trying things out."""

import asyncio
import time
from collections.abc import Iterator
from typing import NoReturn

from edgesift.errors import ImageError
from edgesift.gateway.pipeline.inputs import Origin
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.sources.settings import VideoSettings
from edgesift.gateway.util.thread_pool import in_background
from edgesift.images.video import VideoFrame, video_frames

POLL_SECONDS = 0.2


class VideoSource:
    def __init__(self, settings: VideoSettings) -> None:
        self._settings = settings

    async def run(self, ingest: Ingest) -> NoReturn:
        frames = video_frames(self._settings.path, self._settings.fps)
        frame = await in_background(_next, frames)
        while not ingest.has_subscriptions:
            ingest.status(True, "it waits until there is a subscription")
            await asyncio.sleep(POLL_SECONDS)
        ingest.status(True)
        started, start_time = time.monotonic(), time.time()
        try:
            while frame:
                await asyncio.sleep(started + frame.offset - time.monotonic())
                await ingest.offer(
                    await in_background(frame.jpeg), Origin(captured=start_time + frame.offset)
                )
                frame = await in_background(_next, frames)
            ingest.status(False, "the video has ended")
        except ImageError as error:
            ingest.status(False, str(error))
        # To return or to raise would play it again.
        while True:
            await asyncio.Event().wait()

    async def check(self) -> str:
        frame = await in_background(_next, video_frames(self._settings.path))
        assert frame
        return "a video of {}×{}".format(*frame.size)


def _next(frames: Iterator[VideoFrame]) -> VideoFrame | None:
    return next(frames, None)
