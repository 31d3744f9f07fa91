"""Decoding a batch of images. Run as a program, this module does so for the process that started it."""

import os
import pickle
import sys
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from edgesift.errors import ImageError
from edgesift.images.decode.pixels import Pixels, preprocess, preprocess_file, reading
from edgesift.images.labelled import FINGERPRINT_BYTES, fingerprint
from edgesift.images.split.duplicates import thumbnails
from edgesift.preprocessing import Preprocessing

_READ_BYTES = 2**16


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
        pixels = preprocess_file(file, settings)
        file.seek(0)
        return pixels, fingerprint(iter(partial(file.read, _READ_BYTES), b""))


def _serve() -> None:
    """Answer each request on standard input until it closes, as it does when the parent ends or is killed."""
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(tuple(decode_batch(*pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # Nobody is left to read what a normal exit would try to flush.


if __name__ == "__main__":
    _serve()
