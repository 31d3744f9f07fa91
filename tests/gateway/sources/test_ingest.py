import asyncio

import pytest
from PIL import Image

from edgesift.gateway import GatewayError
from edgesift.gateway.service import open_gateway
from edgesift.gateway.settings import Settings
from edgesift.gateway.sources.base import Origin
from edgesift.gateway.sources.ingest import SourceIntake
from edgesift.gateway.sources.retrying import keep_running
from edgesift.gateway.tokens import LOCAL_ADMIN
from tests.gateway.support import classifier, in_loop, padded


def opened(state):
    sources = [{"kind": "http", "name": "yard", "region": {"right": 0.5}}]
    settings = Settings(state=state, sources=sources, subscriptions={"cats": {"classes": ["cat"]}})
    return open_gateway(classifier(), settings)


@in_loop
async def test_a_picture_is_judged_by_its_region_and_encoded_only_if_wanted(tmp_path):
    encodings = []

    def encode():
        encodings.append(padded(1000))
        return encodings[-1]

    cat_on_the_left = Image.new("RGB", (16, 8), "white")
    cat_on_the_left.paste("black", (0, 0, 8, 8))
    async with opened(tmp_path) as gateway:
        intake = SourceIntake(gateway, gateway.activity.add_source("yard", "camera"))
        for picture, label in (cat_on_the_left, "cat"), (cat_on_the_left.rotate(180), "fox"):
            assert (await intake.accept_picture(picture, encode, Origin(captured=5))).label == label
        (frame,) = await gateway.waiting("cats", LOCAL_ADMIN, 10, 0)
        assert (frame.source, frame.captured.timestamp()) == ("yard", 5)
        assert [(await gateway.piece(frame.id, 0, LOCAL_ADMIN))[0]] == encodings
        assert gateway.activity.totals.bytes_saved == 1000


@in_loop
async def test_a_source_that_crashes_runs_again_and_its_troubles_are_counted(tmp_path, caplog):
    class Crashing:
        runs = asyncio.Queue()

        async def run(self, intake):
            self.runs.put_nowait(activity.problem)
            intake.status(True)
            intake.skipped(2)
            with pytest.raises(GatewayError, match="not an image"):
                await intake.accept(b"words", Origin(name="yard/left"))
            raise RuntimeError("rtsp://me:secret@camera")

    async with opened(tmp_path) as gateway:
        activity = gateway.activity.add_source("yard", "camera")
        task = asyncio.create_task(keep_running(Crashing(), SourceIntake(gateway, activity)))
        assert await Crashing.runs.get() is None and "RuntimeError" in await Crashing.runs.get()
        task.cancel()
    assert activity.skipped == 4 and activity.bad >= 1
    assert "bad frame 1" in caplog.text and "secret" not in caplog.text
