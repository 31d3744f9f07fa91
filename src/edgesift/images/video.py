"""The frames of a video file, which PyAV decodes. A frame stays as the decoder left it until it is used."""

import math
import os
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from edgesift.errors import EdgesiftError, ImageError
from edgesift.images.decode.formats import has_video_suffix as has_video_suffix
from edgesift.images.decode.pixels import reading
from edgesift.images.types import Pixels
from edgesift.preprocessing import Preprocessing
from edgesift.streams import DECODER_OPTIONS, JPEG_QUALITY

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_CLOCK_SLACK = 0.002
"""Some containers round times to milliseconds."""
_MISSING_SECONDS = 1


@dataclass(frozen=True)
class VideoFrame:
    """Upright in every form that it gives."""

    decoded: "av.VideoFrame"
    offset: float = 0
    """Seconds from the video's first frame."""
    captured: datetime | None = None
    """As with EXIF, it has a zone only if the file states one."""

    @property
    def size(self) -> tuple[int, int]:
        from edgesift.streams.scaling import upright_size

        return upright_size(self.decoded)

    def picture(self, size: tuple[int, int] | None = None) -> Image.Image:
        """In RGB, stretched to `size` if that is given."""
        from edgesift.streams.scaling import picture_of

        return picture_of(self.decoded, size)

    def pixels(self, settings: Preprocessing) -> Pixels:
        """A model's input, the same as a camera's stream gives."""
        from edgesift.streams.scaling import Scaler

        return np.frombuffer(bytearray(Scaler(settings)(self.decoded)), np.uint8).reshape(settings.shape)

    def jpeg(self, quality: int = JPEG_QUALITY) -> bytes:
        from edgesift.streams.scaling import jpeg_of

        return jpeg_of(self.decoded, quality)


def video_frames(path: str | os.PathLike[str], fps: float = 1) -> Generator[VideoFrame, None, None]:
    """The first frame in each 1 / `fps` seconds of a video, in order.

    A damaged file raises an ImageError that names it, after all the frames that could be read.
    """
    if not 0 < fps < math.inf:
        raise EdgesiftError(f"the frames to take each second must be above 0, not {fps}")
    with reading(path) as file:
        try:
            import av
        except ModuleNotFoundError:
            raise ImageError("videos need the extra edgesift[camera]") from None
        try:
            # A playlist under a video's name would otherwise open other files and addresses.
            with av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
                yield from _sampled(container, fps)
        except av.FFmpegError as error:
            raise ImageError(f"damaged video: {error.strerror}") from None


def _sampled(container: "InputContainer", fps: float) -> Iterator[VideoFrame]:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise ImageError("it holds no video that FFmpeg can decode")
    stream = container.streams.video[container.streams.video.index(stream)]
    started, step = _start_time(container), 1 / float(stream.guessed_rate or 25)
    offset, last_time, last_turn = -step, math.nan, -1
    for frame in _decoded(container, stream):
        # Raw streams have no times, and in joined recordings they start again.
        time = math.nan if frame.time is None else frame.time
        offset += time - last_time if time > last_time else step
        last_time = time
        if (turn := int((offset + _CLOCK_SLACK) * fps)) > last_turn:
            last_turn = turn
            yield VideoFrame(frame, round(offset, 6), started and started + timedelta(seconds=offset))
    if last_turn < 0:
        raise ImageError("damaged video: it holds no whole frame")


def _decoded(container: "InputContainer", stream: "av.VideoStream") -> "Iterator[av.VideoFrame]":
    import av

    decoder, is_damaged, end = stream.codec_context, False, 0.0
    decoder.options = dict(DECODER_OPTIONS)
    try:
        # All the streams, since the stated length may be the sound's.
        for packet in container.demux():
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream and packet.size:
                is_damaged |= packet.is_corrupt
                try:
                    yield from decoder.decode(packet)
                except av.InvalidDataError:
                    is_damaged = True
    except av.InvalidDataError:
        is_damaged = True
    yield from decoder.decode(None)
    stated = (container.duration or 0) / av.time_base
    if 0 < end < stated - _MISSING_SECONDS:
        raise ImageError(f"damaged video: it ends after {end:.0f} of its {stated:.0f} s")
    if is_damaged:
        raise ImageError("damaged video: some of its frames cannot be read")


def _start_time(container: "InputContainer") -> datetime | None:
    for tag in _TIME_TAGS:
        with suppress(KeyError, ValueError):
            stated = datetime.fromisoformat(container.metadata[tag])
            # Earlier is a clock that was never set.
            if 1990 < stated.year < 9999:
                return stated
    return None
