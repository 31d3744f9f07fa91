import io

import pytest
from PIL import Image

from edgesift.errors import EdgesiftError
from tests.gateway.peers import Recorder, running, source_of, until
from tests.gateway.support import in_loop
from tests.images.videos import number_in, write_video


@in_loop
async def test_a_video_waits_for_a_subscription_and_plays_once_at_its_own_pace(tmp_path):
    ingest = Recorder()
    ingest.has_subscriptions = False
    async with running(ingest, kind="video", path=write_video(tmp_path / "a.mp4", 6), fps=5):
        await until(lambda: "subscription" in ingest.problems)
        ingest.has_subscriptions = True
        await until(lambda: "ended" in ingest.problems)
    assert [number_in(Image.open(io.BytesIO(image))) for image in ingest.images] == [0, 2, 4]
    first, _, last = ingest.frames
    assert last.captured - first.captured == pytest.approx(0.4, abs=0.001) and last.at > last.captured - 0.01


@in_loop
async def test_a_check_reads_the_first_frame(tmp_path):
    source = source_of(kind="video", path=tmp_path / "a.mp4")
    with pytest.raises(EdgesiftError, match=r"a\.mp4: No such file"):
        await source.check()
    write_video(tmp_path / "a.mp4", 2)
    assert await source.check() == "a video of 96×64"
