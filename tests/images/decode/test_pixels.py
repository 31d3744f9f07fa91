import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from edgesift.errors import ImageError
from edgesift.images import preprocess
from edgesift.images.decode import formats
from edgesift.images.decode.pixels import smallest_decode
from edgesift.preprocessing import Preprocessing
from tests.images.samples import SMALL, difference, encode, noisy, scene

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"]
PHOTO = scene(1, 96, 128)
WIDE = Preprocessing(24, 32)


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_is_known_by_content_and_a_path_equals_its_bytes(kind, tmp_path):
    path = tmp_path / "photo.txt"
    path.write_bytes(encode(PHOTO, kind))
    pixels = preprocess(path, WIDE)
    assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == (WIDE.shape, np.uint8, True)
    for same in (str(path), path.read_bytes(), bytearray(path.read_bytes()), memoryview(path.read_bytes())):
        assert np.array_equal(preprocess(same, WIDE), pixels)
    assert difference(pixels, preprocess(PHOTO, WIDE)).mean() < 4


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [Image.new("RGB", (64, 48))]}),
        ("RGB", "GIF", {"save_all": True, "append_images": [Image.new("RGB", (128, 96))]}),
        ("P", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("CMYK", "TIFF", {"compression": "tiff_lzw"}),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_variants_show_the_same_picture(mode, kind, options, channels):
    settings = Preprocessing(24, 32, channels)
    data = encode(Image.fromarray(PHOTO).convert(mode), kind, **options)
    assert difference(preprocess(data, settings), preprocess(PHOTO, settings)).mean() < 4


@pytest.mark.parametrize("fit", ["stretch", "crop"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, kind, fit):
    exif = Image.Exif()
    exif[0x0112] = orientation
    settings = Preprocessing(20, 36, fit=fit)
    stored = Image.fromarray(PHOTO)
    stored.info["exif"] = exif.tobytes()
    expected = preprocess(np.asarray(ImageOps.exif_transpose(stored)), settings)
    data = encode(PHOTO, kind, exif=exif)
    assert difference(preprocess(data, settings), expected).mean() < 4
    assert difference(preprocess(Image.open(io.BytesIO(data)), settings), expected).mean() < 4


def test_broken_exif_does_not_cost_the_picture():
    data = encode(PHOTO, "JPEG", exif=b"Exif\0\0not a directory")
    assert np.array_equal(preprocess(data, WIDE), preprocess(encode(PHOTO, "JPEG"), WIDE))


def test_an_orientation_counts_though_the_exif_data_around_it_is_damaged():
    exif = Image.Exif()
    exif[0x0112] = 6
    sound = exif.tobytes()
    exif[0x0131] = "camera"
    # The software's text now stands under the tag of a resolution, which Pillow cannot write back.
    damaged = exif.tobytes().replace(b"\x01\x31\0\x02", b"\x01\x1a\0\x02")
    assert damaged != exif.tobytes()
    turned = preprocess(encode(PHOTO, "JPEG", exif=sound), WIDE)
    assert np.array_equal(preprocess(encode(PHOTO, "JPEG", exif=damaged), WIDE), turned)


def test_turning_leaves_the_callers_image_as_it_was():
    image = Image.fromarray(scene(0, 16, 16))
    image.getexif()[0x0112] = 3
    before = np.array(image)
    assert np.array_equal(preprocess(image, Preprocessing(16, 16)), before[::-1, ::-1])
    assert np.array_equal(image, before) and image.getexif()[0x0112] == 3


def test_heic():
    heif = pytest.importorskip("pillow_heif")
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    heif.from_pillow(Image.fromarray(PHOTO)).save(file, quality=90, exif=exif.tobytes())
    assert difference(preprocess(file.getvalue(), WIDE), preprocess(np.rot90(PHOTO, -1), WIDE)).mean() < 4


def test_heic_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    formats._import.cache_clear()
    with pytest.raises(ImageError, match=r"edgesift\[heic\]"):
        preprocess(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", SMALL)


@pytest.mark.parametrize("size", [(480, 640), (1080, 1920), (333, 777)])
def test_a_scaled_jpeg_decode_agrees_with_the_callers_full_one(size):
    data, settings = encode(noisy(scene(2, *size), 0, 20), "JPEG"), Preprocessing(96, 96)
    full = np.asarray(Image.open(io.BytesIO(data)))
    assert 0 < difference(preprocess(data, settings), preprocess(full, settings)).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bits_are_scaled_not_clipped(kind):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(preprocess(encode(ramp * 257, kind), Preprocessing(16, 16, 1))[..., 0], ramp)


def twelve_bit_tiff(values):
    """Pillow reads these but cannot write them."""
    height, width = values.shape
    packed = bytes.fromhex("".join(f"{value:03x}" for value in values.ravel()))
    tags = {256: width, 257: height, 258: 12, 259: 1, 262: 1, 273: 8, 278: height, 279: len(packed)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return struct.pack("<4sI", b"II*\0", 8 + len(packed)) + packed + struct.pack("<H", 8) + entries + bytes(4)


@pytest.mark.parametrize("brightest", [10, 255])
def test_deep_grey_of_a_known_depth_equals_its_8_bit_twin(brightest):
    ramp = np.linspace(0, brightest, 256).astype(np.uint16).reshape(16, 16)
    for data in (twelve_bit_tiff(ramp * 16 + 7), encode(ramp * 257, "PNG")):
        assert np.array_equal(preprocess(data, Preprocessing(16, 16, 1))[..., 0], ramp)


@pytest.mark.parametrize(
    ("brightest", "dtype", "kind"), [(4095, "u2", "PNG"), (1023, "u2", "TIFF"), (255, "i4", "TIFF")]
)
def test_deep_grey_that_would_turn_black_is_refused_with_the_cause(brightest, dtype, kind):
    ramp = np.linspace(0, brightest, 256).astype(dtype).reshape(16, 16)
    with pytest.raises(ImageError, match=f"reach only {brightest} of 65535"):
        preprocess(encode(ramp, kind), Preprocessing(16, 16, 1))


def test_transparency_shows_white():
    rgba = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 128]]], np.uint8)
    expected = [[[10, 20, 30], [255, 255, 255], [127, 127, 127]]]
    for image in (rgba, encode(rgba), encode(Image.fromarray(rgba).quantize())):
        assert preprocess(image, Preprocessing(1, 3)).tolist() == expected


def test_stretch_keeps_the_edges_and_crop_the_middle():
    frame = np.zeros((16, 64), np.uint8)
    frame[:, :8] = 255
    assert preprocess(frame, Preprocessing(16, 16))[:, 0].min() == 255
    assert preprocess(frame, Preprocessing(16, 16, fit="crop")).max() == 0


@pytest.mark.parametrize("mode", sorted(set(Image.MODES) - {"F"}))
@pytest.mark.parametrize("channels", [1, 3])
def test_every_pillow_mode(mode, channels):
    settings = Preprocessing(4, 4, channels)
    assert preprocess(Image.new(mode, (9, 7)), settings).shape == settings.shape


def test_the_callers_image_and_array_stay_their_own():
    data = encode(PHOTO, "JPEG")
    image = Image.open(io.BytesIO(data))
    preprocess(image, Preprocessing(8, 8, 1))
    assert np.array_equal(np.asarray(image), np.asarray(Image.open(io.BytesIO(data))))
    assert not np.shares_memory(preprocess(PHOTO, Preprocessing(96, 128)), PHOTO)


def test_array_layouts():
    grey = PHOTO[..., 0]
    assert np.array_equal(preprocess(grey, WIDE), preprocess(grey[..., None], WIDE))
    assert np.array_equal(preprocess(grey, WIDE), preprocess(PHOTO, WIDE)[..., [0, 0, 0]])
    assert preprocess(np.asfortranarray(PHOTO), Preprocessing(96, 128)).flags.c_contiguous


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((8, 8, 3), np.float32), "not float32"),
        (np.zeros((3, 8, 8), np.uint8), r"not \(3, 8, 8\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"not \(1, 8, 8, 3\)"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (Image.new("F", (4, 4)), "floating-point"),
        (Image.new("I", (4, 4), 70_000), "32-bit"),
        ([[1, 2]], "not list"),
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encode(PHOTO, "EPS"), "not an image"),
        (encode(PHOTO, "PPM"), "not an image"),
        ("no\nsuch.jpg", "such.jpg.*No such file"),
        (".", "directory"),
        (png_header(16_000, 16_000), "16000×16000 is over the limit of 250 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(image, cause):
    with pytest.raises(ImageError, match=cause) as caught:
        preprocess(image, SMALL)
    assert "\n" not in str(caught.value)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read_without_touching_pillows_settings():
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    data = encode(Image.new("L", (16_320, 12_240), 90), "JPEG")
    assert np.all(preprocess(data, SMALL) == 90)
    assert before == (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)


@pytest.mark.parametrize(("mode", "progressive"), [("L", False), ("RGB", True), ("CMYK", False)])
def test_a_jpeg_is_held_to_our_limit_and_not_to_pillows(monkeypatch, mode, progressive):
    data = encode(Image.fromarray(PHOTO).convert(mode), "JPEG", progressive=progressive)
    expected = preprocess(data, WIDE)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(preprocess(data, WIDE), expected)
    size = struct.pack(">BHH", 8, *PHOTO.shape[:2])
    with pytest.raises(ImageError, match="16000×16000 is over the limit of 250 megapixels"):
        preprocess(data.replace(size, struct.pack(">BHH", 8, 16_000, 16_000), 1), WIDE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_cut_short_is_an_error(kind):
    data = encode(noisy(PHOTO, 0, 20), kind)
    for length in (3, 20, len(data) // 2, len(data) * 19 // 20):
        with pytest.raises(ImageError):
            preprocess(data[:length], SMALL)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
def test_altered_bytes_give_pixels_or_an_image_error(kind):
    random, data, refused = np.random.default_rng(0), encode(scene(0), kind), 0
    for _ in range(100):
        altered = bytearray(data)
        altered[random.integers(min(len(data), 200))] = random.integers(256)
        try:
            assert preprocess(altered, SMALL).shape == SMALL.shape
        except ImageError:
            refused += 1
    assert refused


def test_threads_get_the_same_pixels():
    frames = [encode(scene(seed, 120, 160), "JPEG") for seed in range(40)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda frame: preprocess(frame, WIDE), frames))
    assert np.array_equal(together, [preprocess(frame, WIDE) for frame in frames])


def test_importing_leaves_the_training_side_unloaded():
    code = "import sys; from edgesift.images import preprocess; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"PIL.Image"} == {"PIL.Image", "edgesift.images.decode.workers", "torch", "csv"} & set(
        loaded.split()
    )


@pytest.mark.parametrize(
    ("size", "fit", "smallest"),
    [
        ((640, 480), "stretch", (90, 116)),
        ((640, 480), "crop", (112, 144)),
        ((448, 576), "stretch", (112, 144)),
    ],
)
def test_a_stretched_jpeg_may_be_decoded_a_little_short_on_one_side(size, fit, smallest):
    assert smallest_decode(size, Preprocessing(144, 112, fit=fit)) == smallest
