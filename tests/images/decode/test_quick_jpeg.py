import io
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edgesift.errors import ImageError
from edgesift.images import preprocess
from edgesift.images.decode import quick_jpeg
from edgesift.preprocessing import WHOLE, Preprocessing

pytestmark = pytest.mark.skipif(not quick_jpeg.IS_INSTALLED, reason="Pillow does it all on this CPU")

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8))


def jpeg(size=(300, 200), mode="RGB", orientation=1, **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    NOISE.crop((0, 0, *size)).convert(mode).save(file, "JPEG", exif=exif, **options)
    return file.getvalue()


def by_pillow(data, wanted):
    with patch.object(quick_jpeg, "IS_INSTALLED", False):
        return preprocess(data, wanted).astype(int)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.builds(
        jpeg,
        st.tuples(st.integers(100, 500), st.integers(100, 500)),
        st.sampled_from(["RGB", "L"]),
        st.integers(1, 8),
        subsampling=st.integers(0, 2),
        progressive=st.booleans(),
    ),
    st.builds(
        Preprocessing,
        st.integers(60, 200),
        st.integers(60, 200),
        st.sampled_from([1, 3]),
        st.sampled_from(["stretch", "crop"]),
        st.sampled_from([WHOLE, (0.1, 0.33, 0.7, 1), (0.5, 0.5, 0.501, 0.501)]),
    ),
)
def test_the_input_is_within_rounding_of_pillows(data, wanted):
    errors = preprocess(data, wanted) - by_pillow(data, wanted)
    assert np.abs(errors).max() <= 2 and abs(errors.mean()) < 0.1


def test_a_harmless_flaw_needs_no_second_decoding_and_a_cut_file_is_refused():
    whole, wanted = jpeg(), Preprocessing(100, 150)
    flawed = whole[:-2] + b"stray bytes" * 9 + whole[-2:] + b"\0" * 7
    with patch.object(Image.Image, "resize"), patch("PIL.ImageFile.ImageFile.load") as load:
        pixels = preprocess(flawed, wanted)
    assert not load.called and np.array_equal(pixels, by_pillow(whole, wanted))
    with pytest.raises(ImageError, match="damaged"):
        preprocess(whole[: len(whole) // 2], wanted)
