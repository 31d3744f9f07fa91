"""A made-up fixed camera, whose light changes from visit to visit."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from PIL import ExifTags, Image

from tests.images.samples import noisy

ANIMALS = {"deer": (200, 40, 40), "fox": (40, 40, 220)}


@dataclass
class Shot:
    number: int
    visit: int
    time: datetime
    label: str
    pixels: np.ndarray


def view(seed=0, side=64):
    coarse = np.random.default_rng(seed).integers(40, 200, (12, 12, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def shots(days=20, visits_a_day=3, frames=5, seed=0, side=64):
    """An animal crosses the view in each visit, and is gone in its last two frames."""
    random, found = np.random.default_rng(seed), []
    for visit in range(days * visits_a_day):
        label, light = list(ANIMALS)[random.integers(2)], random.uniform(0.55, 1.2, 3)
        start = datetime(2025, 5, 1, 6) + timedelta(
            days=visit // visits_a_day, hours=4 * (visit % visits_a_day)
        )
        for frame in range(frames):
            pixels, (top, left) = view(side=side).copy(), random.integers(side - side // 4, size=2)
            if is_there := frame < frames - 2:
                pixels[top : top + side // 4, left : left + side // 4] = ANIMALS[label]
            time, pixels = start + timedelta(seconds=3 * frame), noisy(pixels * light, [seed, len(found)])
            found.append(Shot(len(found), visit, time, label if is_there else "empty", pixels))
    return found


def write(root, frames, name=lambda shot: f"IMG_{shot.number:04}.jpg", exif=lambda shot: None):
    """Into class folders. Gives the shots by their paths."""
    written = {}
    for shot in frames:
        path, tags = root / shot.label / name(shot), Image.Exif()
        if time := exif(shot):
            tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(shot.pixels).save(path, quality=90, exif=tags)
        written[str(path)] = shot
    return written
