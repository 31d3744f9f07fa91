import asyncio

import pytest
from PIL import Image

from edgesift.gateway import GatewayError
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin
from edgesift.gateway.server import open_gateway
from edgesift.gateway.settings import Settings
from edgesift.gateway.sources.ingest import Ingest, keep_running
from edgesift.gateway.tokens import LOCAL_ADMIN
from edgesift.images import preprocess
from tests.gateway.support import classifier, in_loop, padded


def opened(state):
    sources = [{"kind": "http", "name": "yard", "region": {"right": 0.5}}]
    settings = Settings(state=state, sources=sources, subscriptions={"cats": {"classes": ["cat"]}})
    return open_gateway(classifier(), settings)


@in_loop
async def test_a_frame_is_classified_by_its_sources_region_and_encoded_only_if_wanted(tmp_path):
    encodings = []

    async def encode():
        encodings.append(padded(1000))
        return encodings[-1]

    cat_on_the_left = Image.new("RGB", (16, 8), "white")
    cat_on_the_left.paste("black", (0, 0, 8, 8))
    async with opened(tmp_path) as gateway:
        ingest = Ingest(gateway, gateway.stats.add_source("yard", "camera"))
        for picture, label in (cat_on_the_left, "cat"), (cat_on_the_left.rotate(180), "fox"):
            inputs = {each: preprocess(picture, each) for each in ingest.preprocessings}
            assert (
                await ingest.accept(LazyFrame(inputs, encode, lambda: None), Origin(captured=5))
            ).label == label
        (frame,) = await gateway.waiting("cats", LOCAL_ADMIN, 10, 0)
        assert (frame.source, frame.captured.timestamp()) == ("yard", 5)
        assert [(await gateway.piece(frame.id, 0, LOCAL_ADMIN))[0]] == encodings
        assert gateway.stats.totals["bytes_saved"] == 1000


@in_loop
async def test_a_source_that_crashes_runs_again_and_its_problems_are_counted(tmp_path, caplog):
    class Crashing:
        runs = asyncio.Queue()

        async def run(self, ingest):
            self.runs.put_nowait(stats.problem)
            ingest.status(True)
            ingest.skipped(2)
            with pytest.raises(GatewayError, match="not an image"):
                await ingest.accept(b"words", Origin(name="yard/left"))
            raise RuntimeError("rtsp://me:secret@camera")

    async with opened(tmp_path) as gateway:
        stats = gateway.stats.add_source("yard", "camera")
        task = asyncio.create_task(keep_running(Crashing(), Ingest(gateway, stats)))
        assert await Crashing.runs.get() is None and "RuntimeError" in await Crashing.runs.get()
        task.cancel()
    assert stats.skipped == 4 and stats.bad >= 1
    assert "bad frame 1" in caplog.text and "secret" not in caplog.text
