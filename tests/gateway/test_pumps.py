"""Pushed subscriptions, against real HTTP servers."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from edgesift.gateway import pumps
from edgesift.gateway.backoff import Backoff
from edgesift.gateway.core import open_gateway
from edgesift.gateway.settings import Settings
from edgesift.gateway.tokens import LOCAL_ADMIN
from tests.gateway.support import classifier, connected, in_loop, padded


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(pumps, "Backoff", functools.partial(Backoff, 0.01, 0.02))


class Hook:
    """Gives the next of `answers`, and 200 after them. None is no answer at all."""

    def __init__(self, *answers):
        self.answers, self.tried, self.taken = list(answers), [], []

    async def handle(self, request):
        frame = request.headers["Edgesift-Id"], await request.content.read()
        self.tried.append(frame[0])
        status = self.answers.pop(0) if self.answers else 200
        if status is None:
            await asyncio.Event().wait()
        if status == 200:
            self.taken.append(frame)
        return web.Response(status=status)

    @asynccontextmanager
    async def listening(self):
        async with RawTestServer(self.handle) as server:
            yield {"kind": "webhook", "url": str(server.make_url("/secret-path"))}


async def send(client, count, size=1000):
    return [((await client.send(image)).id, image) for image in (padded(size, seed) for seed in range(count))]


async def status_when(client, name, condition):
    while not condition(status := await client.subscription(name)):
        await asyncio.sleep(0.02)
    return status


@in_loop
async def test_frames_come_in_order_through_failures_and_a_restart(tmp_path, caplog):
    hook = Hook(200, *[500] * 10_000)
    async with hook.listening() as destination:
        async with connected(tmp_path) as client:
            await client.subscribe("s", ["cat"], deliver=destination)
            sent = await send(client, 4, 300_000)
            status = await status_when(client, "s", lambda status: status.problem and len(hook.tried) > 4)
            assert "answered 500" in status.problem and status.backlog == 3
            assert "secret-path" not in json.dumps(status.model_dump()) + caplog.text
            assert caplog.text.count("answered 500") == 1
        hook.answers = [503, 200, 404]
        async with connected(tmp_path) as client:
            await status_when(client, "s", lambda status: not status.backlog and not status.problem)
    assert hook.taken == sent


@in_loop
async def test_a_dead_subscriber_that_goes_silent_on_a_large_photo_holds_up_no_other(tmp_path):
    dead, alive = Hook(None), Hook()
    async with dead.listening() as nowhere, alive.listening() as somewhere, connected(tmp_path) as client:
        await client.subscribe("dead", ["cat"], deliver=nowhere)
        await client.subscribe("alive", ["cat"], deliver=somewhere)
        sent = await send(client, 2, 20_000_000)
        await status_when(client, "alive", lambda status: not status.backlog)
        assert alive.taken == sent and (await client.subscription("dead")).backlog == 2

        await client.subscribe("dead", ["cat"], deliver=somewhere)
        await status_when(client, "dead", lambda status: not status.backlog)
        assert alive.taken == 2 * sent


@in_loop
async def test_pushing_ends_with_the_subscription_or_its_destination(tmp_path):
    hook = Hook()
    async with hook.listening() as destination, connected(tmp_path) as client:
        for name in ("deleted", "pulled", "pushed"):
            await client.subscribe(name, ["cat"], deliver=destination)
        await client.unsubscribe("deleted")
        await client.subscribe("pulled", ["cat"])
        sent = await send(client, 3)
        await status_when(client, "pushed", lambda status: not status.backlog)
        assert hook.taken == sent and (await client.subscription("pulled")).backlog == 3


@in_loop
async def test_pumps_stop_at_whatever_step_they_are_told_to(tmp_path):
    async with Hook(*[500] * 10_000).listening() as destination:
        settings = Settings(state=tmp_path, subscriptions={"s": {"classes": ["cat"], "deliver": destination}})
        async with open_gateway(classifier(), settings) as gateway:
            await gateway.accept(padded(300_000), gateway.activity.sender("yard"))
            for steps in range(80):
                running = pumps.Pumps(gateway)
                for _ in range(steps):
                    await asyncio.sleep(0)
                _, stuck = await asyncio.wait([asyncio.create_task(running.aclose())], timeout=5)
                assert not stuck
            assert "answered 500" in (await gateway.subscriptions.describe("s", LOCAL_ADMIN)).problem
