"""The size of the picture that a model's input was cut from."""

import io

import numpy as np
from PIL import Image

from edgesift.images.decode.formats import open_image
from edgesift.images.decode.pixels import ImageLike, reading, upright_size


def picture_size(image: ImageLike) -> tuple[int, int]:
    """Width and height when upright, of an image that `preprocess` accepted."""
    if isinstance(image, np.ndarray):
        return image.shape[1], image.shape[0]
    if isinstance(image, Image.Image):
        return upright_size(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return upright_size(open_image(io.BytesIO(image)))
    with reading(image) as file:
        return upright_size(open_image(file))
