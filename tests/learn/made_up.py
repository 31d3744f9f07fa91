"""Small labelled sets that a network can learn in a few steps."""

import numpy as np
from PIL import Image

from edgesift.images import LabelledImages


def stripes(counts, shape=(12, 12, 3), seed=0):
    """Noise, with a bright band whose height in the frame is the class. Mirroring changes no label."""
    labels = np.repeat(np.arange(len(counts)), counts)
    pixels = np.random.default_rng(seed).integers(120, size=(len(labels), *shape), dtype=np.uint8)
    bands = np.array_split(np.arange(shape[0]), 2 * len(counts))
    for image, label in zip(pixels, labels, strict=True):
        image[np.concatenate(bands[: 2 * label + 1])] += 130
    return LabelledImages.from_arrays(pixels, labels, [f"class {label}" for label in range(len(counts))])


def arrows(count, seed=0):
    """Two classes that are each other's mirror image."""
    labels = np.arange(count) % 2
    pixels = np.random.default_rng(seed).integers(120, size=(count, 12, 12, 1), dtype=np.uint8)
    pixels[:, :, :6] += 130
    pixels[labels == 1] = pixels[labels == 1, :, ::-1]
    return LabelledImages.from_arrays(pixels, labels, ["left", "right"])


def write_folders(images, folder):
    for index, (pixels, label) in enumerate(zip(images.pixels(slice(None)), images.labels, strict=True)):
        path = folder / images.classes[label] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(path)
    return folder
