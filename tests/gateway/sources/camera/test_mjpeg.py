"""MJPEG streams as small cameras really send them."""

import io

import pytest
from PIL import Image

from edgesift.errors import ImageError
from edgesift.gateway.api.limits import MAX_FRAME_BYTES
from edgesift.gateway.sources.camera.mjpeg import Splitter


def jpeg(shade):
    """It holds a thumbnail's start and end marks, as a camera's does."""
    file = io.BytesIO()
    Image.new("L", (8, 8), shade).save(file, "JPEG", comment=b"\xff\xd8\xff\xdb\xff\xd9")
    return file.getvalue()


PICTURES = [jpeg(50 * shade) for shade in range(5)]
USUAL = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"


def split(stream, step):
    splitter = Splitter()
    chunks = [stream[start : start + step] for start in range(0, len(stream), step)]
    return [picture for chunk in [*chunks, b""] for picture in splitter.feed(chunk)]


@pytest.mark.parametrize("step", [1, 7, 100_000])
@pytest.mark.parametrize("error", [0, 2, -1, -100, 30, 400, 10**7])
@pytest.mark.parametrize(
    "part",
    [
        USUAL,
        b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n--frame\r\n",
        b"--frame\r\nContent-Type: image/jpeg; charset=UTF-8\r\nContent-Length: %d\r\n\r\n%b\r\n",
        b"--other\ncontent-length:%d\n\n%b",
        b"--frame\r\nX-Timestamp: %d\r\n\r\n%b\r\n\r\n",
    ],
)
def test_each_picture_comes_byte_for_byte(part, error, step):
    assert split(b"".join(part % (len(each) + error, each) for each in PICTURES), step) == PICTURES


def test_a_picture_with_its_length_does_not_wait_for_the_next():
    assert Splitter().feed(USUAL % (len(PICTURES[0]), PICTURES[0])) == PICTURES[:1]


def test_data_after_the_end_mark_is_kept_if_the_length_covers_it():
    pictures = [each + b"trailer" for each in PICTURES[:2]]
    assert split(b"".join(USUAL % (len(each), each) for each in pictures) + b"--frame--", 5) == pictures


def test_a_cut_picture_does_not_spoil_the_next():
    stream = USUAL % (len(PICTURES[0]), PICTURES[0][:10]) + USUAL % (len(PICTURES[1]), PICTURES[1])
    assert split(stream, 50)[1:] == [PICTURES[1]]


def test_a_stream_without_pictures_is_not_held_for_ever():
    with pytest.raises(ImageError, match="no whole picture"):
        split(bytes(MAX_FRAME_BYTES + 2**20), 2**20)
