import io
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageOps

import edgesift
from tests.cell_graphs import colour_finder
from tests.gateway.support import connected, encoded, in_loop, picture

WIDTH, HEIGHT = 640, 320


@cache
def finder():
    return edgesift.load(colour_finder())


def scene(*patches, level=255, orientation=1):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 12, (HEIGHT, WIDTH, 3), np.uint8))
    for patch in patches:
        image.paste((level, 0, 0), patch)
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(
        image.rotate(90, expand=True) if orientation == 6 else image, "JPEG", quality=95, exif=exif
    )


@pytest.mark.parametrize(
    ("patches", "orientation", "region"),
    [
        ([(410, 170, 490, 250)], 1, {}),
        ([(0, 0, 330, 90)], 6, {}),
        ([(80, 80, 160, 160), (320, 80, 400, 160)], 1, {}),
        ([(305, 100, 400, 200)], 1, {"left": 0.5}),
    ],
)
@in_loop
async def test_a_crop_holds_the_whole_subject_at_full_resolution_and_says_where(
    tmp_path, patches, orientation, region
):
    photo = scene(*patches, orientation=orientation)
    async with connected(
        tmp_path, finder(), sources=[{"kind": "http", "name": "a", "region": region}]
    ) as client:
        for name, fields in {
            "part": {"crop": True},
            "small": {"crop": True, "reduce_to": 64},
            "all": {},
        }.items():
            await client.subscribe(name, ["red"], "slow", **fields)
        await client.send(photo, "a")
        (part,), (small,), (whole,) = [await client.frames(name) for name in ("part", "small", "all")]
        cut, reduced = [Image.open(io.BytesIO(await client.fetch(each.id))) for each in (part, small)]
        assert (await client.fetch(whole.id), whole.crop) == (photo, None)
    box = np.rint(np.multiply(part.crop, (WIDTH, HEIGHT) * 2)).astype(int)
    assert (box[:2] <= np.min(patches, axis=0)[:2]).all() and (box[2:] >= np.max(patches, axis=0)[2:]).all()
    assert cut.width * cut.height < 0.6 * WIDTH * HEIGHT
    original = ImageOps.exif_transpose(Image.open(io.BytesIO(photo))).crop(box.tolist())
    assert cut.size == original.size and np.abs(np.asarray(cut, int) - original).mean() < 4
    assert (max(reduced.size), small.crop) == (64, part.crop)


@in_loop
async def test_the_whole_frame_goes_if_the_model_is_unsure_or_cannot_say_where(tmp_path):
    faint = scene((400, 160, 480, 240), level=30)
    async with connected(tmp_path / "unsure", finder()) as client:
        await client.subscribe("s", ["red"], "slow", crop=True)
        await client.send(faint)
        (frame,) = await client.frames("s")
        assert (frame.crop, await client.fetch(frame.id)) == (None, faint)
    async with connected(tmp_path / "pooled") as client:
        assert "sends whole frames" in (await client.subscribe("s", ["cat"], crop=True)).promise
        await client.send(picture())
        assert await client.fetch((await client.frames("s"))[0].id) == picture()
