"""The frames around a wanted one."""

import random
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway import GatewayError
from edgesift.gateway.pipeline import context
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin
from edgesift.gateway.server import open_gateway
from edgesift.gateway.settings import Settings
from edgesift.gateway.sources.ingest import Ingest
from edgesift.gateway.tokens import LOCAL_ADMIN
from tests.gateway.support import CLASSES, classifier, connected, in_loop, picture

FOXES = {"classes": ["fox"], "context_seconds": 3}


@asynccontextmanager
async def opened(state, **subscriptions):
    async with open_gateway(classifier(), Settings(state=state, subscriptions=subscriptions)) as gateway:
        yield gateway, Ingest(gateway, gateway.stats.add_source("yard", "camera"))


async def times(gateway, name):
    frames = await gateway.waiting(name, LOCAL_ADMIN, 1000, 0)
    return [(frame.captured.timestamp(), frame.context) for frame in frames]


@pytest.mark.parametrize("seed", range(3))
@in_loop
async def test_every_frame_near_a_wanted_one_comes_once_in_any_order(tmp_path, seed):
    chance = random.Random(seed)
    moments = chance.sample(range(100), 50)
    foxes = set(chance.sample(moments, 6))
    async with opened(
        tmp_path, near=FOXES, far=FOXES | {"context_seconds": 7}, plain={"classes": ["fox"]}
    ) as (gateway, ingest):
        for moment in moments:
            await ingest.accept(picture("fox" if moment in foxes else "cat"), Origin(captured=moment))
            await ingest.accept(picture("cat"), Origin(name="other", captured=moment))
        for name, seconds in ("near", 3), ("plain", 0), ("far", 7):
            expected = [at for at in moments if any(abs(at - fox) <= seconds for fox in foxes)]
            assert sorted(await times(gateway, name)) == [(at, at not in foxes) for at in sorted(expected)]
        assert gateway.stats.totals["frames_forwarded"] == len(expected)
        assert (await gateway.subscriptions.describe("far", LOCAL_ADMIN)).context_waiting == 100 - len(
            expected
        )
    totals = gateway.stats.totals
    assert totals["bytes_saved"] + totals["bytes_forwarded"] == totals["bytes_accepted"]


@in_loop
async def test_a_quiet_time_spares_whole_visits_and_a_card_sent_again_doubles_nothing(tmp_path):
    card = [(0, "cat"), (1, "fox"), (2, "fox"), (4, "cat"), (5, "cat"), (20, "fox"), (21, "cat"), (70, "fox")]
    async with connected(tmp_path) as client:
        await client.subscribe("s", **FOXES, quiet_seconds=60)
        for _ in range(2):
            for moment, label in card:
                await client.send(picture(label), key=str(moment), captured=moment)
        frames = await client.frames("s")
        assert [
            (frame.captured.timestamp(), frame.label, frame.context, frame.audit) for frame in frames
        ] == [
            (1, "fox", False, False),
            (0, "cat", True, False),
            (2, "fox", True, False),
            (4, "cat", True, False),
            (70, "fox", False, False),
        ]
        assert (await client.subscription("s")).skipped == {"quiet": 1}


@in_loop
async def test_a_class_that_is_held_back_is_no_context_either(tmp_path):
    async with opened(tmp_path, s=FOXES | {"hold_back": ["cat"]}) as (gateway, ingest):
        for moment, label in enumerate(("cat", "dog", "fox", "cat", "dog")):
            await ingest.accept(picture(label), Origin(captured=moment))
        assert await times(gateway, "s") == [(2, False), (1, True), (4, True)]


@in_loop
async def test_the_source_that_holds_most_gives_way_and_that_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "MAX_CONTEXT_BYTES", 4 * len(picture()))
    async with opened(tmp_path, s=FOXES) as (gateway, ingest):
        await ingest.accept(picture(), Origin(captured=1))
        for _ in range(10):
            await ingest.accept(picture(), Origin(name="busy", captured=1))
        status = await gateway.subscriptions.describe("s", LOCAL_ADMIN)
        assert (status.context_waiting, status.skipped) == (4, {"context": 7})
        await ingest.accept(picture("fox"), Origin(captured=2))
        assert await times(gateway, "s") == [(2, False), (1, True)]


@in_loop
async def test_a_lazy_frame_is_made_only_for_a_taker_and_released_once(tmp_path):
    made, released = [], []

    async def hand_in(moment, label, is_gone=False, has_inputs=True):
        async def jpeg():
            assert moment not in released
            made.append(moment)
            if is_gone:
                raise EdgesiftError("its decoder has ended")
            return picture(label)

        level = (0, 128, 255)[CLASSES.index(label)]
        inputs = {each: np.full(each.shape, level, np.uint8) for each in ingest.preprocessings if has_inputs}
        return await ingest.accept(
            LazyFrame(inputs, jpeg, lambda: released.append(moment)), Origin(captured=moment)
        )

    async with opened(tmp_path, s=FOXES) as (gateway, ingest):
        assert ingest.hold_seconds == 13
        for moment in 0, 7, 8:
            await hand_in(moment, "cat", is_gone=moment == 8)
        assert made == released == []
        await hand_in(10, "fox")
        await hand_in(11, "cat")
        assert (made, sorted(released)) == ([10, 7, 8, 11], [7, 8, 10, 11])
        gateway.subscriptions.context.expire(time.monotonic() + ingest.hold_seconds)
        assert released[-1] == 0
        with pytest.raises(GatewayError, match="decoder has ended"):
            await hand_in(20, "fox", is_gone=True)
        # As after a reload, which asks for another input.
        assert (await hand_in(30, "fox", has_inputs=False)).forwarded_to == ["s"]
        await hand_in(40, "cat")
        assert await times(gateway, "s") == [(10, False), (7, True), (11, True), (30, False)]
        assert (await gateway.subscriptions.describe("s", LOCAL_ADMIN)).skipped == {"lost": 2}
    assert (made[4:], sorted(released)) == ([20, 30], [0, 7, 8, 10, 11, 20, 30, 40])
