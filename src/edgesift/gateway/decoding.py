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

_one_large_frame = threading.Lock()


def decode(classifier: Classifier, image: bytes) -> Array:
    # A JPEG shrinks as it is decoded; every other format unpacks whole.
    if format_of(image[:SIGNATURE_BYTES]) == "JPEG":
        return classifier.preprocess(image)
    width, height = open_image(io.BytesIO(image)).size
    if width * height > MAX_UNSCALED_PIXELS:
        limit = MAX_UNSCALED_PIXELS // 10**6
        raise GatewayError(
            f"{width}×{height} is over the limit of {limit} megapixels: send it as a JPEG", 413
        )
    with _one_large_frame if width * height > LARGE_PIXELS else nullcontext():
        return classifier.preprocess(image)
