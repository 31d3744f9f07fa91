"""The one preprocessing: any image to a model's input, for training and serving alike."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from edgesift.errors import ImageError
from edgesift.images.decode.colour import flatten
from edgesift.images.decode.formats import check_size, decoding, open_image
from edgesift.images.decode.quick_jpeg import scaled_jpeg
from edgesift.images.types import Pixels
from edgesift.preprocessing import WHOLE, Box, Preprocessing

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | NDArray[Any]

_SIDEWAYS = (5, 6, 7, 8)
# Average whole blocks first, until the image is within this factor of its final size.
_REDUCING_GAP = 3.0
_SHORTEST_SIDE = 0.8
_SLIVER = 2**-30


def preprocess(image: ImageLike, settings: Preprocessing) -> Pixels:
    """A new uint8 array of `settings.shape` from a path, a file's bytes, a PIL image or a uint8 array."""
    if isinstance(image, np.ndarray):
        return _preprocess_array(image, settings)
    if isinstance(image, bytes | bytearray | memoryview):
        return preprocess_opened(open_image(io.BytesIO(image)), settings)
    if isinstance(image, str | os.PathLike):
        with reading(image) as file:
            return preprocess_opened(open_image(file), settings)
    if isinstance(image, Image.Image):
        check_size(*image.size)
        return fitted(image, settings)
    raise ImageError(f"an image must be a path, bytes, a PIL image or an array, not {type(image).__name__}")


def preprocess_opened(image: Image.Image, settings: Preprocessing) -> Pixels:
    """For an image straight from `open_image`, which this may decode scaled down."""
    return fitted(image, settings, draft(image, settings))


def draft(image: Image.Image, settings: Preprocessing) -> tuple[float, float] | None:
    """Let a JPEG's decoder scale by 1/2, 1/4 or 1/8, and skip colour. Gives the `extent` for `fitted`."""
    if image.format != "JPEG":
        return None
    scaled = image.draft(_mode(settings), smallest_decode(image.size, settings, _orientation(image)))
    return scaled[1][2:] if scaled else None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open an image file. Whatever goes wrong in the block becomes an ImageError that names the file."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - a Path adds a tenth to a small image's time
            yield file
    except (ImageError, OSError, ValueError) as error:
        raise ImageError(f"{shown(path)}: {getattr(error, 'strerror', None) or error}") from None


def shown(path: str | os.PathLike[str]) -> str:
    """A path for a message: one line, with nothing in it that a terminal would act on."""
    text = os.fspath(path)
    return text if text.isprintable() else repr(text)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height once the image is turned as its EXIF data asks."""
    # Pillow gives a TIFF's size already turned.
    return image.size[::-1] if image.format != "TIFF" and _orientation(image) in _SIDEWAYS else image.size


def to_picture(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def scaled_down(picture: Image.Image, side: int) -> Image.Image:
    """With a longer side of at most `side`. Pillow 13.1's `thumbnail` rounds a thin one's other side to 0."""
    longer = max(*picture.size, side)
    return picture.resize([max(1, round(own * side / longer)) for own in picture.size], reducing_gap=2)


def _preprocess_array(array: NDArray[Any], settings: Preprocessing) -> Pixels:
    if array.dtype != np.uint8:
        raise ImageError(f"an image array must be uint8 (0 to 255), not {array.dtype}")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise ImageError(f"an image array must be (H, W) or (H, W, C) with C of 1, 3 or 4, not {array.shape}")
    check_size(array.shape[1], array.shape[0])
    if array.shape == settings.shape and settings.region == WHOLE:
        return np.array(array, order="C")
    return fitted(to_picture(array), settings)


def fitted(image: Image.Image, settings: Preprocessing, extent: tuple[float, float] | None = None) -> Pixels:
    """Decode, cut, scale and turn. `extent` is a drafted JPEG's exact size, which its decoder rounds up."""
    mode = _mode(settings)
    if not extent:
        with decoding():
            image.load()
    # Asked after loading, since Pillow turns a TIFF itself as it loads and then drops the tag.
    orientation = _orientation(image)
    size = _stored_size(settings, orientation)
    (width, height), cut = extent or image.size, (0, 0, *image.size)
    if settings.region != WHOLE:
        left, top, right, bottom = np.multiply(_stored_region(settings, orientation), (width, height) * 2)
        cut = math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
        width, height = cut[2] - cut[0], cut[3] - cut[1]
    box = _central_box(width, height, size) if settings.fit == "crop" else (0, 0, width, height)
    averages_blocks = max(width / size[0], height / size[1]) >= 2 * _REDUCING_GAP
    pixels = scaled_jpeg(image, cut, box, size) if extent and not averages_blocks else None
    if pixels is None:
        with decoding():
            image.load()
            image = flatten(image, mode)
        if settings.region != WHOLE:
            image = image.crop(cut)
        if image.size != size or box != (0, 0, *size):
            image = image.resize(size, Image.Resampling.BILINEAR, box, _REDUCING_GAP)
        pixels = image.tobytes()
    if orientation != 1 or image.mode != mode:
        # A copy with this one tag, since Pillow rewrites all the EXIF data, and fails on any that is damaged.
        image = Image.frombytes(image.mode, size, pixels)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
        pixels = image.convert(mode).tobytes()
    return np.frombuffer(bytearray(pixels), np.uint8).reshape(settings.shape)


def _orientation(image: Image.Image) -> int:
    # With nothing for it to read, Pillow's EXIF parser still adds a few per cent to a small frame.
    if image.format == "JPEG" and image._exif is None and image.info.keys().isdisjoint(("exif", "xmp")):
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Cameras write broken EXIF data around sound pictures.
        return 1


def _mode(settings: Preprocessing) -> str:
    return "L" if settings.channels == 1 else "RGB"


def _stored_size(settings: Preprocessing, orientation: int) -> tuple[int, int]:
    """The input's width and height before turning, which is cheapest done last."""
    size = settings.width, settings.height
    return size[::-1] if orientation in _SIDEWAYS else size


def _stored_region(settings: Preprocessing, orientation: int) -> Box:
    left, top, right, bottom = settings.region
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    # Wide enough to survive the subtractions above, and so to hold a pixel.
    left, top = min(left, 1 - _SLIVER), min(top, 1 - _SLIVER)
    right, bottom = max(right, left + _SLIVER), max(bottom, top + _SLIVER)
    return (top, left, bottom, right) if orientation in _SIDEWAYS else (left, top, right, bottom)


def smallest_decode(size: tuple[int, int], settings: Preprocessing, orientation: int = 1) -> tuple[int, int]:
    """At which the region has the input's size. Stretching may trade a little of one side for the other."""
    (width, height), (left, top, right, bottom) = (
        _stored_size(settings, orientation),
        _stored_region(settings, orientation),
    )
    width, height = math.ceil(width / (right - left)), math.ceil(height / (bottom - top))
    across, down = size[0] / width, size[1] / height
    share = (
        max(_SHORTEST_SIDE, math.sqrt(min(across / down, down / across))) if settings.fit == "stretch" else 1
    )
    return math.ceil(share * width), math.ceil(share * height)


def _central_box(width: float, height: float, size: tuple[int, int]) -> Box:
    scale = min(width / size[0], height / size[1])
    left, top = max(0, (width - scale * size[0]) / 2), max(0, (height - scale * size[1]) / 2)
    return left, top, width - left, height - top
