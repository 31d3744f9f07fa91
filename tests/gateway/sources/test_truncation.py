import io

import numpy as np
import pytest
from PIL import Image

from edgesift.gateway.sources.folder.truncation import Ending, ending
from tests.gateway.support import picture


def noise(kind, **options):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).save(
        file, kind, **options
    )
    return file.getvalue()


@pytest.mark.parametrize(
    "image",
    [
        noise("JPEG"),
        noise("JPEG", progressive=True),
        noise("JPEG", restart_marker_blocks=1),
        noise("JPEG", exif=b"Exif\0\0" + picture(kind="JPEG")),
        noise("PNG"),
    ],
    ids=["baseline", "progressive", "restarts", "thumbnail", "png"],
)
def test_no_start_of_a_file_passes_for_the_whole(image):
    assert ending(image) is ending(image + bytes(500)) is Ending.WHOLE
    for size in range(8, len(image)):
        assert ending(image[:size]) is Ending.CUT_OFF
        # Some uploads set the file's size first.
        assert ending(image[:size].ljust(len(image), b"\0")) is Ending.CUT_OFF


@pytest.mark.parametrize("data", [noise("BMP"), noise("JPEG") + b"clip", noise("JPEG") + bytes(9999), b""])
def test_some_endings_tell_nothing(data):
    assert ending(data) is Ending.UNKNOWN
