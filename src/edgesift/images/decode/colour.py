"""Any Pillow mode to 8-bit grey or RGB, as a viewer would show it on a white page."""

import numpy as np
from PIL import Image

from edgesift.errors import ImageError

_TIFF_BITS_TAG = 258


def flatten(image: Image.Image, mode: str) -> Image.Image:
    """The image in `mode` ("L" or "RGB"), or in "L" if it is grey: widening is cheaper after scaling."""
    if image.mode.startswith("I"):
        image = _from_deep_grey(image)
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


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Keep the highest 8 bits, as Pillow does for 16-bit colour. Its own conversion of grey clips at 255."""
    values = np.asarray(image)
    brightest = int(values.max())
    if values.min() < 0 or brightest > 0xFFFF:
        raise ImageError("32-bit pixels have no fixed range: save the image with 8 or 16 bits")
    is_12_bits = getattr(image, "tag_v2", {}).get(_TIFF_BITS_TAG) == (12,)
    # A dark picture that was scaled up from 8 bits shows it by its steps.
    if not is_12_bits and brightest < 2**12 and (values % 257).any():
        raise ImageError(
            f"its grey values reach only {brightest} of 65535, so it would be black; if they have 8 to 12 "
            "bits, scale them to fill 16, or save the image with 8"
        )
    grey = (values >> (4 if is_12_bits else 8)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
