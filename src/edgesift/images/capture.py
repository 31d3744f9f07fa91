"""When a photo was taken, and by which camera, as its EXIF data or its file name says."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from PIL import ExifTags, Image

_TAG = ExifTags.Base
# Such as 20240517-061500, 2024-05-17T06:15:00 and 2024-05-17 at 06.15.00, or the date alone.
_STAMP = re.compile(
    r"(?<![0-9])((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)"
    r"(?:(?:[-_ T/]{0,3}| at )(\d\d)[-_.:h]?(\d\d)(?:[-_.:m]?(\d\d)\d{0,6})?)?(?![0-9])",
    re.ASCII,
)
_UNIX_TIME = re.compile(r"(?<![0-9A-Za-z])(1[2-9]\d{8})(?:\d{3})?(?![0-9A-Za-z])", re.ASCII)
_HASH = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{16,}", re.IGNORECASE)


def capture_time(image: Image.Image) -> datetime | None:
    """The EXIF time, which has a zone only if the camera wrote one."""
    with suppress(Exception):  # Cameras write broken EXIF data around sound pictures.
        exif = _exif(image)
        details = exif.get_ifd(ExifTags.IFD.Exif)
        for stamp, offset in (
            (details.get(_TAG.DateTimeOriginal), details.get(_TAG.OffsetTimeOriginal)),
            (details.get(_TAG.DateTimeDigitized), details.get(_TAG.OffsetTimeDigitized)),
            (exif.get(_TAG.DateTime), details.get(_TAG.OffsetTime)),
        ):
            for text, pattern in ((_text(stamp) + _text(offset), "%z"), (_text(stamp), "")):
                with suppress(ValueError):
                    return datetime.strptime(text, f"%Y:%m:%d %H:%M:%S{pattern}")
    return None


def camera_of(image: Image.Image) -> str:
    """Its make, model and serial number, as far as the EXIF data has them."""
    with suppress(Exception):
        exif = _exif(image)
        serial = exif.get_ifd(ExifTags.IFD.Exif).get(_TAG.BodySerialNumber)
        return " ".join(filter(None, map(_text, (exif.get(_TAG.Make), exif.get(_TAG.Model), serial))))
    return ""


def time_in_name(name: str) -> datetime | None:
    """The last date in a file's name or folders, with its time of day if it has one."""
    name = without_hashes(name)
    for match in reversed(list(_STAMP.finditer(name))):
        year, _, *rest = match.groups("0")
        month, day, hour, minute, second = map(int, rest)
        for clock in ((hour, minute, second), (0, 0, 0)):
            with suppress(ValueError):
                return datetime(int(year), month, day, *clock)
    unix = _UNIX_TIME.search(name)
    return datetime.fromtimestamp(int(unix[1]), UTC).replace(tzinfo=None) if unix else None


def without_hashes(name: str) -> str:
    """Their digits would read as dates and running numbers."""
    return _HASH.sub("#", name)


def _exif(image: Image.Image) -> Image.Exif:
    # Pillow would decode a whole PNG to look for EXIF data after its pixels.
    return image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()


def _text(value: object) -> str:
    return value.strip("\0 ") if isinstance(value, str) else ""
