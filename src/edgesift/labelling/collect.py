"""Saving the frames of a camera or a video that differ, spread over its whole time within a size."""

import asyncio
import hashlib
import math
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from pathlib import Path

from edgesift.errors import EdgesiftError, ImageError
from edgesift.files import replacing
from edgesift.gateway.sources.camera.source import CameraSource
from edgesift.gateway.util.backoff import Backoff
from edgesift.images import image_files, preprocess
from edgesift.images.decode.formats import suffix_of
from edgesift.images.readers.stills import time_of
from edgesift.images.types import Pixels
from edgesift.images.video import video_frames
from edgesift.labelling.novelty import THUMBNAIL, KeptFrames

_AHEAD = 0.1
"""The share of the room that may be filled ahead of time."""
_LONGEST_GAP = timedelta(minutes=10)
"""Then an unchanged frame is kept too, since a model must learn the empty scene in every light."""


class Collection:
    def __init__(self, folder: Path, most_bytes: float, on_saved: Callable[[Path], None]) -> None:
        self._folder, self._on_saved = folder, on_saved
        self._room = most_bytes - sum(path.stat().st_size for path in image_files([folder]))
        if self._room <= 0:
            raise EdgesiftError(f"{folder} holds {most_bytes / 1e6:g} MB already: give more --megabytes")
        self.seen = self.saved = self.bytes = self.without_room = 0
        self._kept, self._last = KeptFrames(), datetime.min

    def offer(self, thumbnail: Pixels, image: Callable[[], bytes], taken: datetime, progress: float) -> None:
        """`progress` runs from 0 to 1. The less room there is so far, the more a frame must differ."""
        self.seen += 1
        taken = taken.astimezone().replace(tzinfo=None)
        novelty = math.inf if abs(taken - self._last) >= _LONGEST_GAP else self._kept.novelty(thumbnail)
        if novelty <= 1:
            return
        slack = (_AHEAD + (1 - _AHEAD) * progress - self.bytes / self._room) / _AHEAD
        if slack <= 1 / novelty or self.bytes + len(data := image()) > self._room:
            self.without_room += 1
            return
        self._kept.add(thumbnail)
        self._last = taken
        stamp = f"{taken:%Y%m%d_%H%M%S}{taken.microsecond // 1000:03}"
        path = self._folder / f"{stamp}_{hashlib.sha256(data).hexdigest()[:16]}{suffix_of(data)}"
        if not path.exists():
            with replacing(path) as file:
                file.write(data)
            self.saved, self.bytes = self.saved + 1, self.bytes + len(data)
            self._on_saved(path)


def collect_videos(videos: Sequence[Path], into: Collection, fps: float, tell: Callable[[str], None]) -> None:
    for done, video in enumerate(videos):
        seconds = _length(video)
        try:
            for frame in video_frames(video, fps):
                progress = (done + min(1, frame.offset / seconds if seconds else 1)) / len(videos)
                taken = time_of(video, frame.offset, frame.captured)
                into.offer(frame.pixels(THUMBNAIL), frame.jpeg, taken, progress)
        except ImageError as error:
            if not into.seen and done == len(videos) - 1:
                raise
            tell(f"skipped {error}")


async def collect_camera(
    camera: CameraSource, into: Collection, seconds: float, tell: Callable[[str], None]
) -> None:
    """Once it has sent a picture, a camera that fails is tried again until the time is up."""
    started, backoff, problem = time.monotonic(), Backoff(), ""

    def offer(image: bytes, captured: float) -> None:
        progress = (time.monotonic() - started) / seconds
        into.offer(preprocess(image, THUMBNAIL), lambda: image, datetime.fromtimestamp(captured), progress)

    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                try:
                    async with aclosing(camera.frames()) as frames:
                        async for frame in frames:
                            offer(frame.image, frame.captured)
                            backoff.reset()
                            problem = ""
                except EdgesiftError as error:
                    if not into.seen:
                        raise
                    if problem != (problem := str(error)):
                        tell(f"{problem}; trying again")
                await backoff.wait()


def _length(video: Path) -> float:
    """In seconds, or 0 if the file does not say. `video_frames` tells what is wrong with one that fails."""
    with suppress(Exception), video.open("rb") as file:
        import av

        with av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
            return (container.duration or 0) / av.time_base
    return 0
