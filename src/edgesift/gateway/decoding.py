"""Decoding frames within a bound on memory. A few kilobytes of PNG can unpack to a gigabyte."""

import io
import threading
from contextlib import nullcontext

from edgesift.gateway.errors import GatewayError
from edgesift.gateway.limits import MAX_UNSCALED_PIXELS
from edgesift.images.formats import SIGNATURE_BYTES, format_of, open_image
from edgesift.model import Array
from edgesift.runtime import Classifier

LARGE_PIXELS = 10_000_000
SMALL_JPEG_BYTES = LARGE_PIXELS // 512
"""A JPEG spends at least a bit on each 64 pixels, so below this its header need not be read twice."""

_one_large_frame = threading.Lock()


def decode(classifier: Classifier, image: bytes) -> Array:
    is_small_jpeg = len(image) < SMALL_JPEG_BYTES and format_of(image[:SIGNATURE_BYTES]) == "JPEG"
    pixels = 0 if is_small_jpeg else _pixels_held(image)
    if pixels > MAX_UNSCALED_PIXELS:
        limit = MAX_UNSCALED_PIXELS // 10**6
        raise GatewayError(f"the image is over the limit of {limit} megapixels: send a baseline JPEG", 413)
    with _one_large_frame if pixels > LARGE_PIXELS else nullcontext():
        return classifier.preprocess(image)


def _pixels_held(image: bytes) -> int:
    """A baseline JPEG shrinks as it is decoded; all else unpacks whole."""
    header = open_image(io.BytesIO(image))
    is_baseline = header.format == "JPEG" and not header.info.get("progressive")
    return 0 if is_baseline else header.width * header.height
