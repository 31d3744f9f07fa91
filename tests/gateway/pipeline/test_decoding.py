from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgesift.errors import ImageError
from edgesift.gateway import GatewayError
from edgesift.gateway.pipeline.decoding import decode, read_header
from edgesift.gateway.pipeline.inputs import Region
from edgesift.images import preprocess
from edgesift.preprocessing import Preprocessing
from tests.gateway.support import encoded

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8))


def decoded(settings, image, region):
    if region:
        settings = replace(settings, region=region.box)
    return decode([settings], read_header(image))[0]


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("channels", [1, 3])
def test_every_kind_of_jpeg_gives_the_pixels_of_the_one_preprocessing(channels):
    xmp = b'<x tiff:Orientation="3"/>'
    variants = [{}, {"subsampling": 0}, {"progressive": True}, {"optimize": True}, {"exif": turned(6)}]
    variants += [{"xmp": xmp}, {"comment": b"\xff\xda\x00\x08"}, {"restart_marker_blocks": 1}]
    images = [
        encoded(NOISE.convert(mode), "JPEG", **each) for mode in ("RGB", "L", "CMYK") for each in variants
    ]
    images.append(encoded(NOISE, "JPEG", keep_rgb=True))
    for image in images:
        settings = Preprocessing(24, 24, channels)
        assert (decoded(settings, image, None) == preprocess(image, settings)).all()


def test_a_frame_that_is_cut_anywhere_is_refused_or_whole():
    whole = encoded(NOISE, "JPEG")
    pixels = decoded(Preprocessing(24, 24), whole, None)
    for end in range(len(whole)):
        try:
            assert (decoded(Preprocessing(24, 24), whole[:end], None) == pixels).all()
        except ImageError:
            continue


@pytest.mark.parametrize(
    ("kind", "orientation"), [("JPEG", 1), ("JPEG", 6), ("PNG", 8), ("TIFF", 6), ("GIF", 1)]
)
def test_a_region_is_of_the_upright_picture(kind, orientation):
    upright = Image.new("RGB", (640, 320), "blue")
    upright.paste("red", (464, 0, 640, 176))
    stored = upright.rotate({1: 0, 6: 90, 8: -90}[orientation], expand=True)
    image = encoded(stored, kind, exif=turned(orientation))
    pixels = decoded(Preprocessing(8, 8), image, Region(left=0.75, bottom=0.5))
    assert np.abs(pixels - np.array([255, 0, 0])).max() < 12


def test_the_smallest_region_has_a_pixel():
    assert decoded(
        Preprocessing(8, 8), encoded(NOISE, "JPEG"), Region(left=1 - 1e-12, bottom=1e-300)
    ).shape == (
        8,
        8,
        3,
    )


def test_a_header_that_claims_too_much_is_refused_before_any_decoding():
    def claiming_100_megapixels(image, marker):
        at = image.index(marker) + 5
        return image[:at] + (10_000).to_bytes(2, "big") * 2 + image[at + 4 :]

    with pytest.raises(GatewayError, match="50 megapixels"):
        decoded(
            Preprocessing(8, 8),
            claiming_100_megapixels(encoded(NOISE, "JPEG", progressive=True), b"\xff\xc2"),
            None,
        )
    with pytest.raises(GatewayError, match="50 megapixels"):
        decoded(
            Preprocessing(8, 8),
            claiming_100_megapixels(encoded(NOISE, "JPEG"), b"\xff\xc0"),
            Region(right=0.001),
        )


def test_one_decoding_gives_several_models_the_detail_and_colour_that_each_needs():
    photo = encoded(NOISE.resize((640, 480), Image.Resampling.BICUBIC), "JPEG", quality=95)
    small, large = Preprocessing(16, 16, 1), Preprocessing(60, 60, region=(0.5, 0.5, 0.625, 0.625))
    header, reads = read_header(photo), []
    read = header.opened.fp.read
    header.opened.fp.read = lambda *size: reads.append(read(*size)) or reads[-1]
    first, second, _ = decode([small, large, Preprocessing(200, 200)], header)
    assert sum(map(len, reads)) == len(photo)
    assert np.abs(second.astype(int) - preprocess(photo, large)).max() <= 1
    assert np.abs(first.astype(int) - preprocess(photo, small)).mean() < 1.5
