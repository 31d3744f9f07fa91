"""The file formats that edgesift reads, told apart by content and never by name."""

import importlib
import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO

from PIL import Image, ImageFile

from edgesift.errors import ImageError

MAX_PIXELS = 250_000_000
SIGNATURE_BYTES = 32

# Each format's first bytes, and the module and class that read it. Going straight to the class keeps
# every other Pillow plugin away from the data, and puts MAX_PIXELS in the place of Pillow's global limit.
_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": (rb"\x89PNG\r\n\x1a\n", "PIL.PngImagePlugin", "PngImageFile"),
    "WebP": (rb"RIFF.{4}WEBP", "PIL.WebPImagePlugin", "WebPImageFile"),
    "BMP": (rb"BM.{13}\0\0\0", "PIL.BmpImagePlugin", "BmpImageFile"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin", "TiffImageFile"),
    "GIF": (rb"GIF8[79]a", "PIL.GifImagePlugin", "GifImageFile"),
    "AVIF": (rb".{4}ftyp(?:.{4})*avi[fs]", "PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": (rb".{4}ftyp(?:hei[cxms]|hev[cxms]|m[is]f1)", "pillow_heif", "HeifImageFile"),
}
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), entry[0]) for name, entry in _FORMATS.items()), re.DOTALL
)
_JPEG_FRAME_HEADER = re.compile(rb"\xff[\xc0-\xc2]..\x08(....)(?:\x01.{3}|\x03.{9}|\x04.{12})\Z", re.DOTALL)
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp"),
    *(".tif", ".tiff", ".gif", ".avif", ".heic", ".heif"),
)
_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".3gp"),
    *(".wmv", ".asf", ".flv", ".h264", ".h265", ".264", ".265", ".hevc", ".mjpeg", ".mjpg", ".dav", ".tlv"),
)
_import = cache(importlib.import_module)
"""Importing a module that is loaded already still adds 2% to a small frame."""


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_video_suffix(name: str) -> bool:
    return name.lower().endswith(_VIDEO_SUFFIXES)


def format_of(data: bytes) -> str | None:
    """From a file's bytes, of which the first SIGNATURE_BYTES are enough."""
    match = _SIGNATURES.match(data[:SIGNATURE_BYTES])
    return match.lastgroup if match else None


def media_type(data: bytes) -> str:
    return f"image/{format_of(data)}".lower()


def suffix_of(data: bytes) -> str:
    kind = format_of(data) or "bin"
    return ".jpg" if kind == "JPEG" else f".{kind.lower()}"


def open_image(file: IO[bytes]) -> Image.Image:
    """Read an image's header and check its size. No pixel is decoded yet."""
    start = file.read(SIGNATURE_BYTES)
    name = format_of(start)
    if name is None:
        raise ImageError(f"not an image in a known format ({', '.join(_FORMATS)})" if start else "empty file")
    _, module, reader = _FORMATS[name]
    try:
        read = getattr(_import(module), reader)
    except ModuleNotFoundError:
        raise ImageError("HEIC images need the extra edgesift[heic]") from None
    file.seek(0)
    with decoding():
        try:
            image: Image.Image = read(file)
        except Image.DecompressionBombError:
            end = file.tell()
            file.seek(0)
            if name != "JPEG" or not (header := _JPEG_FRAME_HEADER.search(file.read(end))):
                raise
            image = _open_large_jpeg(file, header, read)
    check_size(*image.size)
    return image


def _open_large_jpeg(
    file: IO[bytes], header: re.Match[bytes], read: Callable[[IO[bytes]], ImageFile.ImageFile]
) -> Image.Image:
    """Pillow 13.1 refuses a phone's 200 megapixels at the frame header, though `draft` decodes 1/64 of them.

    Its limit is global and the application's to set, so it parses a copy that claims 1 × 1 pixels instead.
    """
    copy = io.BytesIO(
        header.string[: header.start(1)] + b"\0\1\0\1" + header.string[header.end(1) :] + file.read()
    )
    image = read(copy)
    file.seek(copy.tell())
    height, width = struct.unpack(">HH", header[1])
    image.fp, image._size = file, (width, height)
    return image


def check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"an image of {width}×{height} has no pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width}×{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")


@contextmanager
def decoding() -> Iterator[None]:
    """Report a decoder's failure as an ImageError. On damaged data Pillow raises almost any type."""
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(f"too large for its format's decoder: {error}") from None
    except Exception as error:
        raise ImageError(f"damaged image: {' '.join(str(error).split()) or type(error).__name__}") from None
