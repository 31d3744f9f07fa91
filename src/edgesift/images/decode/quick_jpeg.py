"""Decoding and scaling an ordinary JPEG without Pillow, whose scaling has no vector instructions.

simplejpeg gives the same pixels as Pillow's decoder. fast_image_resize has the same bilinear filter, but
shorter weights, so a few values in a hundred differ by one level.
"""

import os
import platform

from PIL import Image

from edgesift.preprocessing import Box

IS_INSTALLED = platform.machine() in ("x86_64", "AMD64")
"""As the markers in pyproject.toml say."""
_FEWEST_PIXELS = 96 * 96
"""Below this, Pillow is as quick."""
_MAX_FILE_BYTES = 2**24
_END_MARK = b"\xff\xd9"


def scaled_jpeg(
    image: Image.Image, cut: tuple[int, int, int, int], box: Box, size: tuple[int, int]
) -> bytes | None:
    """The pixels of `image.crop(cut).resize(size, BILINEAR, box)`, or None if Pillow must make them.

    The image is a JPEG that is drafted and not yet loaded.
    """
    file = getattr(image, "fp", None)
    is_suited = image.mode in ("L", "RGB") and image.width * image.height >= _FEWEST_PIXELS
    if not (IS_INSTALLED and is_suited and file and file.seek(0, os.SEEK_END) <= _MAX_FILE_BYTES):
        return None
    file.seek(0)
    data = file.read()
    # Only Pillow tells a file that is cut short from one with a harmless flaw.
    if not data[-1024:].rstrip(b"\0\r\n").endswith(_END_MARK):
        return None
    import cykooz_resizer as fast
    import simplejpeg

    space, kind = ("GRAY", fast.PixelType.U8) if image.mode == "L" else ("RGB", fast.PixelType.U8x3)
    try:
        decoded = simplejpeg.decode_jpeg(
            data, space, min_width=image.width, min_height=image.height, strict=False
        )
    except ValueError:
        return None
    if decoded.shape[1::-1] != image.size:
        return None
    decoded = decoded[cut[1] : cut[3], cut[0] : cut[2]]
    (rows, columns, _), (left, top, right, bottom) = decoded.shape, box
    pixels, resizer = fast.ImageData(columns, rows, kind, decoded.tobytes()), fast.Resizer()
    bilinear = fast.ResizeAlg.convolution(fast.FilterType.bilinear)
    # Across and then down, since Pillow rounds in between.
    for step, part in (
        ((size[0], rows), (left, 0, right - left, rows)),
        (size, (0, top, size[0], bottom - top)),
    ):
        source, pixels = pixels, fast.ImageData(*step, kind)
        resizer.resize(source, pixels, fast.ResizeOptions(bilinear, crop_box=fast.CropBox(*part)))
    return bytes(pixels.get_buffer())
