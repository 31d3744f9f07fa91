"""Decoding frames within a bound on memory. A few kilobytes of PNG can unpack to a gigabyte."""

import io
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from datetime import datetime
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_UNSCALED_PIXELS
from edgesift.images.capture import capture_time
from edgesift.images.decode.colour import flatten
from edgesift.images.decode.formats import decoding, open_image
from edgesift.images.decode.pixels import draft, fitted, scaled_down
from edgesift.model import Array
from edgesift.preprocessing import MAX_SIDE, Preprocessing

LARGE_PIXELS = 4_000_000
COPY_QUALITY, CROP_QUALITY = 80, 90
MIN_COPY_SIDE = 640
_START_OF_SCAN = b"\xff\xda"

_one_large_frame = threading.Lock()


class Header(NamedTuple):
    width: int
    height: int
    shrinks: bool
    """A JPEG in one scan shrinks as it is decoded; all else unpacks whole."""
    captured: datetime | None
    opened: Image.Image


def read_header(image: bytes) -> Header:
    file = io.BytesIO(image)
    picture = open_image(file)
    # Pillow stops after the first scan's header, whose length tells how many channels that scan holds.
    holds_all = image.startswith(_START_OF_SCAN, max(0, file.tell() - 8 - 2 * len(picture.getbands())))
    shrinks = picture.format == "JPEG" and holds_all and not picture.info.get("progressive")
    # Asked for EXIF data that is not in its header, Pillow would decode a PNG to look behind the pixels.
    captured = capture_time(picture) if "exif" in picture.info or picture.format == "TIFF" else None
    return Header(*picture.size, shrinks, captured, picture)


def decode(preprocessings: Sequence[Preprocessing], header: Header) -> list[Array]:
    """An input for each, from one decoding."""
    picture = header.opened
    extent = draft(picture, preprocessings[0] if len(preprocessings) == 1 else _enough_for(preprocessings))
    pixels = picture.width * picture.height if header.shrinks else header.width * header.height
    if pixels <= LARGE_PIXELS:
        return _inputs(picture, preprocessings, extent)
    # Closing frees the decoded picture before the next large frame starts.
    with _memory_guard(pixels), closing(picture):
        return _inputs(picture, preprocessings, extent)


def _inputs(
    picture: Image.Image, preprocessings: Sequence[Preprocessing], extent: tuple[float, float] | None
) -> list[Array]:
    if len(preprocessings) > 1:
        # Or each would decode a JPEG anew.
        with decoding():
            picture.load()
    return [fitted(picture, settings, extent) for settings in preprocessings]


def _enough_for(preprocessings: Sequence[Preprocessing]) -> Preprocessing:
    """One that needs as many pixels and colours of the whole frame as any of these."""
    width = max(each.width / (each.region[2] - each.region[0]) for each in preprocessings)
    height = max(each.height / (each.region[3] - each.region[1]) for each in preprocessings)
    region = 0, 0, min(1, MAX_SIDE / width), min(1, MAX_SIDE / height)
    height, width = (min(MAX_SIDE, math.ceil(side)) for side in (height, width))
    return Preprocessing(height, width, max(each.channels for each in preprocessings), "crop", region)


def reduced_copy(image: bytes, side: int) -> bytes | None:
    """An upright JPEG whose longer side is `side`, or None if the frame is as small already.

    Of the EXIF data it keeps the capture time alone.
    """
    header = read_header(image)
    if side >= max(header.width, header.height):
        return None
    data = jpeg_within(image, side, header)
    return data if len(data) < len(image) else None


def jpeg_within(image: bytes, side: int, header: Header | None = None) -> bytes:
    header = header or read_header(image)
    shorter = side * min(header.width, header.height) / max(header.width, header.height)
    with _upright(image, header, math.ceil(shorter)) as picture, decoding():
        copy = scaled_down(flatten(picture, "RGB"), side)
    return to_jpeg(copy, exif=_exif_with(header.captured))


def cropped_copy(image: bytes, box: tuple[int, int, int, int], side: int | None) -> bytes:
    """These pixels of the upright frame, at its own resolution unless they are longer than `side`."""
    header = read_header(image)
    with _upright(image, header, max(header.width, header.height)) as picture, decoding():
        part = flatten(picture.crop(box), "RGB")
    return to_jpeg(scaled_down(part, side) if side else part, CROP_QUALITY, _exif_with(header.captured))


def copy_within(image: bytes, most_bytes: int) -> bytes | None:
    """A reduced copy of at most this size, unless it would be too small to stand in for the frame."""
    header = read_header(image)
    side, size = max(header.width, header.height), len(image)
    while side > MIN_COPY_SIDE:
        side = max(MIN_COPY_SIDE, int(0.9 * side * math.sqrt(min(1, max(0, most_bytes) / size))))
        copy = reduced_copy(image, side) or image
        if (size := len(copy)) <= most_bytes:
            return copy
    return None


def to_jpeg(picture: Image.Image, quality: int = COPY_QUALITY, exif: bytes = b"") -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality, exif=exif)
    return file.getvalue()


def _exif_with(captured: datetime | None) -> bytes:
    if not captured:
        return b""
    exif = Image.Exif()
    details = exif.get_ifd(ExifTags.IFD.Exif)
    details[ExifTags.Base.DateTimeOriginal] = f"{captured:%Y:%m:%d %H:%M:%S}"
    if zone := f"{captured:%z}":
        details[ExifTags.Base.OffsetTimeOriginal] = f"{zone[:3]}:{zone[3:5]}"
    return exif.tobytes()


@contextmanager
def _upright(image: bytes, header: Header, shorter: int) -> Iterator[Image.Image]:
    """The picture, decoded no larger than it takes for its shorter side to be this long."""
    picture = open_image(io.BytesIO(image))
    if picture.format == "JPEG":
        picture.draft(None, (shorter, shorter))
    with _memory_guard(picture.width * picture.height if header.shrinks else header.width * header.height):
        with decoding():
            picture.load()
        # Cameras write broken EXIF data around sound pictures.
        with suppress(Exception):
            ImageOps.exif_transpose(picture, in_place=True)
        picture.info.pop("exif", None)
        yield picture


def _memory_guard(pixels: int) -> AbstractContextManager[object]:
    if pixels > MAX_UNSCALED_PIXELS:
        limit = MAX_UNSCALED_PIXELS // 10**6
        raise GatewayError(f"the image is over the limit of {limit} megapixels: send a baseline JPEG", 413)
    return _one_large_frame if pixels > LARGE_PIXELS else nullcontext()
