"""A table names a video's frame by a JPEG of it, in a folder beside the table."""

import hashlib
import os
from datetime import datetime, timedelta
from pathlib import Path

from PIL import ExifTags, Image

from edgesift.files import replacing

_QUALITY = 90


def stills_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}-frames")


def save_still(
    table: Path, video: Path, offset: float, picture: Image.Image, captured: datetime | None
) -> Path:
    """The frame `offset` seconds into a video, as a file. One that is there already stays as it is."""
    # Cards use the same names again, and a video that only moves is still the same one.
    with video.open("rb") as file:
        tag = hashlib.sha256(b"%d" % video.stat().st_size + file.read(2**16)).hexdigest()[:6]
    stem = os.fsdecode(os.fsencode(video.stem)[:200])
    path = stills_folder(table) / f"{stem}_{tag}" / f"{offset:08.2f}s.jpg"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # From its time, the splits tell visits.
        exif, taken = Image.Exif(), time_of(video, offset, captured)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
        with replacing(path) as file:
            picture.save(file, "JPEG", quality=_QUALITY, exif=exif)
    return path


def time_of(video: Path, offset: float, captured: datetime | None) -> datetime:
    """A frame's own time if the video states one, and else one that counts from the file's."""
    return captured or datetime.fromtimestamp(video.stat().st_mtime) + timedelta(seconds=offset)
