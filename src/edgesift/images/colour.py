"""Any Pillow mode to 8-bit grey or RGB, as a viewer would show it on a white page."""

import numpy as np
from PIL import Image

from edgesift.errors import ImageError


def flatten(image: Image.Image, mode: str) -> Image.Image:
    """The image in `mode` ("L" or "RGB"), or in "L" if it is grey: widening is cheaper after scaling."""
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    elif image.mode == "F":
        raise ImageError("floating-point pixels have no fixed range: save the image with 8 or 16 bits")
    elif image.mode == "La":
        image = image.convert("LA")  # The only conversion that Pillow has for it.
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode == "LAB":
        image = image.convert("RGB")  # Pillow has no direct way from LAB to grey.
    return image if image.mode in (mode, "L") else image.convert(mode)


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Keep the high byte, as Pillow does for 16-bit colour. Its own conversion of grey clips at 255."""
    values = np.asarray(image)
    if values.min() < 0 or values.max() > 0xFFFF:
        raise ImageError("32-bit pixels have no fixed range: save the image with 8 or 16 bits")
    grey = (values >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
