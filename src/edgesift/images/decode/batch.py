"""Decoding a batch of images. Run as a program, this module does so for the process that started it."""

import os
import pickle
import sys
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edgesift.errors import ImageError
from edgesift.images.decode.formats import open_image
from edgesift.images.decode.pixels import preprocess, preprocess_opened, reading
from edgesift.images.labelled import FINGERPRINT_BYTES, fingerprint
from edgesift.images.types import Integers, Pixels
from edgesift.preprocessing import Preprocessing

_READ_BYTES = 2**16
_THUMBNAIL_SIDE = 8


class Decoded(NamedTuple):
    """A row for each image. One that failed has rows of zeros and a reason under its position."""

    pixels: Pixels
    thumbnails: Pixels
    fingerprints: Pixels
    failures: dict[int, str]


def decode_batch(sources: list[str | Pixels], settings: Preprocessing) -> Decoded:
    pixels = np.zeros((len(sources), *settings.shape), np.uint8)
    fingerprints = np.zeros((len(sources), FINGERPRINT_BYTES), np.uint8)
    failures = {}
    for position, source in enumerate(sources):
        try:
            pixels[position], digest = _decode(source, settings)
            fingerprints[position] = memoryview(digest)
        except ImageError as error:
            failures[position] = str(error)
    return Decoded(pixels, thumbnails(pixels), fingerprints, failures)


def _decode(source: str | Pixels, settings: Preprocessing) -> tuple[Pixels, bytes]:
    if not isinstance(source, str):
        return preprocess(source, settings), fingerprint([source.tobytes()])
    with reading(source) as file:
        pixels = preprocess_opened(open_image(file), settings)
        file.seek(0)
        return pixels, fingerprint(iter(partial(file.read, _READ_BYTES), b""))


def thumbnails(pixels: Pixels) -> Pixels:
    """Each of the (N, H, W, C) images as a row of 8 × 8 × C block means, for the splits to compare."""
    rows, columns = _blocks(pixels.shape[1]), _blocks(pixels.shape[2])
    sums = np.stack([pixels[:, start:end].sum(1, np.uint32) for start, end in rows], 1)
    sums = np.stack([sums[:, :, start:end].sum(2, np.uint32) for start, end in columns], 2)
    areas = np.outer(np.diff(rows), np.diff(columns))[..., None]
    means: Pixels = ((sums + areas // 2) // areas).astype(np.uint8)
    return means.reshape(len(pixels), -1)


def _blocks(length: int) -> Integers:
    """A start and an end for each block. In an image under 8 px, blocks repeat."""
    edges = np.arange(_THUMBNAIL_SIDE + 1) * length // _THUMBNAIL_SIDE
    return np.array([(start, max(end, start + 1)) for start, end in pairwise(edges)])


def _serve() -> None:
    """Answer each request on standard input until it closes, as it does when the parent ends or is killed."""
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(tuple(decode_batch(*pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # Nobody is left to read what a normal exit would try to flush.


if __name__ == "__main__":
    _serve()
