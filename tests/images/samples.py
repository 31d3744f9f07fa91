"""Made-up pictures and folders of them."""

import io

import numpy as np
from PIL import Image

from edgesift.preprocessing import Preprocessing

SMALL = Preprocessing(16, 16)


def scene(seed, height=16, width=16):
    """A smooth colour picture that looks like no other seed's."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def noisy(pixels, seed, spread=3):
    noise = np.random.default_rng(seed).normal(0, spread, pixels.shape)
    return np.clip(pixels + noise, 0, 255).astype(np.uint8)


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def save(path, pixels, kind="PNG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(pixels, kind))
    return path


def fill(root, counts, first_seed=0):
    """Write `counts[folder]` different pictures into each folder."""
    seed = first_seed
    for folder, count in counts.items():
        for number in range(count):
            save(root / folder / f"{number:04}.png", scene(seed))
            seed += 1
    return root


def difference(first, second):
    return np.abs(first.astype(int) - second)


def parts(splits):
    return splits.train, splits.validation, splits.calibration, splits.test


def content(images):
    return {row.tobytes() for row in images.fingerprints}
