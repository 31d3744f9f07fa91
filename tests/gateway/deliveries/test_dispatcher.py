"""Pushed subscriptions, against real HTTP servers."""

import asyncio
import io
import itertools
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from PIL import Image

from edgesift.gateway.deliveries import dispatcher, worker
from edgesift.gateway.pipeline.inputs import Origin
from edgesift.gateway.server import open_gateway
from edgesift.gateway.settings import Settings
from edgesift.gateway.tokens import LOCAL_ADMIN
from edgesift.gateway.util.backoff import Backoff
from tests.gateway.broker import Broker, Listener
from tests.gateway.peers import until
from tests.gateway.support import (
    classifier,
    connected,
    dark_noise,
    dated,
    drain,
    in_loop,
    padded,
    picture,
    status_when,
)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(worker, "Backoff", lambda *pauses: Backoff(*pauses or (0.01, 0.02)))


class Hook:
    """Gives the next of `answers`, and 200 after them. None is no answer at all.

    `status_for` may give another answer for a body.
    """

    def __init__(self, *answers, status_for=lambda body: None):
        self.status_for, self.reduced = status_for, []
        self.answers, self.tried, self.taken = list(answers), [], []

    async def handle(self, request):
        frame = request.headers["Edgesift-Id"], await request.content.read()
        self.tried.append(frame[0])
        status = self.status_for(frame[1]) or (self.answers.pop(0) if self.answers else 200)
        if status is None:
            await asyncio.Event().wait()
        if status == 200:
            self.taken.append(frame)
            self.reduced.append(request.headers["Edgesift-Reduced"] == "true")
        return web.Response(status=status)

    @asynccontextmanager
    async def listening(self):
        async with RawTestServer(self.handle) as server:
            yield {"kind": "webhook", "url": str(server.make_url("/secret-path"))}


async def send(client, count, size=1000):
    return [((await client.send(image)).id, image) for image in (padded(size, seed) for seed in range(count))]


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
async def test_a_problem_ends_when_the_frame_that_failed_is_pulled(tmp_path):
    async with Hook(*[500] * 10_000).listening() as destination, connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], deliver=destination)
        await send(client, 1)
        await status_when(client, "s", lambda status: status.problem)
        await drain(client, "s")
        await status_when(client, "s", lambda status: not status.problem)


@in_loop
async def test_no_change_of_state_overtakes_an_older_one(tmp_path):
    hook = Hook(400, *[500] * 12)
    async with hook.listening() as destination:
        async with connected(tmp_path) as client:
            await client.subscribe("s", state=True, state_frames=1, deliver=destination)
            sent = [(await client.send(picture(label))).id for label in ("cat", "dog", "fox")]
            await status_when(client, "s", lambda status: status.backlog == status.set_aside == 1)
        async with connected(tmp_path) as client:
            sent.append((await client.send(picture("dog"))).id)
            await status_when(client, "s", lambda status: status.backlog == status.set_aside == 1)
    assert [frame for frame, _ in hook.taken] == sent[1:]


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
async def test_the_dispatcher_stops_at_whatever_step_it_is_told_to(tmp_path):
    async with Hook(*[500] * 10_000).listening() as destination:
        settings = Settings(state=tmp_path, subscriptions={"s": {"classes": ["cat"], "deliver": destination}})
        async with open_gateway(classifier(), settings) as gateway:
            await gateway.accept(padded(300_000), gateway.stats.sender("yard"), Origin())
            stats = gateway.stats.subscriptions[gateway.subscriptions.find("s", LOCAL_ADMIN).key]
            # Until they have been stopped at each step up to a whole failed delivery.
            for steps in itertools.takewhile(
                lambda steps: steps < 80 or not stats.problem, itertools.count()
            ):
                running = dispatcher.Dispatcher(gateway)
                for _ in range(steps):
                    await asyncio.sleep(0)
                _, stuck = await asyncio.wait([asyncio.create_task(running.aclose())], timeout=5)
                assert not stuck
            assert "answered 500" in (await gateway.subscriptions.describe("s", LOCAL_ADMIN)).problem


@in_loop
async def test_a_photo_too_large_for_a_webhook_goes_as_a_copy_that_fits(tmp_path):
    hook = Hook(status_for=lambda body: len(body) > 100_000 and 413)
    photo = dated("2024:05:17 06:15:00", image=dark_noise(1600, 1200))
    async with hook.listening() as destination, connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], deliver=destination)
        ids = [(await client.send(image)).id for image in (photo, padded(1000))]
        assert not (await status_when(client, "s", lambda status: not status.backlog)).problem
    assert ([frame_id for frame_id, _ in hook.taken], hook.reduced) == (ids, [True, False])
    assert 640 <= Image.open(io.BytesIO(hook.taken[0][1])).width < 1600


@pytest.mark.parametrize("status", [400, 413, 500])
@in_loop
async def test_a_frame_that_is_always_refused_is_kept_and_named_and_the_rest_go_on(tmp_path, caplog, status):
    refused = padded(5000)
    hook = Hook(status_for=lambda body: body == refused and status)
    async with hook.listening() as destination:
        async with connected(tmp_path) as client:
            await client.subscribe("s", ["cat"], deliver=destination)
            stuck = await client.send(refused, path="card/a.png")
            sent = await send(client, 3)
            shown = await status_when(client, "s", lambda status: status.backlog == status.set_aside == 1)
            assert hook.taken == sent and await client.fetch(stuck.id) == refused
            for text in shown.problem, caplog.text:
                assert f"{stuck.id} ('card/a.png')" in text and f"answered {status}" in text
        hook.status_for = lambda body: None
        async with connected(tmp_path) as client:
            assert not (await status_when(client, "s", lambda status: not status.backlog)).problem
    assert hook.taken == [*sent, (stuck.id, refused)]


@in_loop
async def test_frames_set_aside_are_tried_again_by_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "SET_ASIDE_SECONDS", (0.05, 0.1))
    hook = Hook(*[400] * 7)
    async with hook.listening() as destination, connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], deliver=destination)
        sent = await send(client, 3)
        await status_when(client, "s", lambda status: not status.backlog)
    assert sorted(hook.taken) == sent


@in_loop
async def test_a_far_end_that_fails_for_every_frame_has_none_set_aside(tmp_path):
    hook = Hook(*[500] * (2 * worker.PROBE_EVERY + 5))
    async with hook.listening() as destination, connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], deliver=destination)
        sent = await send(client, 3)
        await status_when(client, "s", lambda status: not status.backlog)
    assert hook.taken == sent


@in_loop
async def test_a_brokers_limit_gets_a_copy_that_fits_or_the_frame_is_set_aside(tmp_path):
    images = dated("2024:05:17 06:15:00", image=dark_noise(1600, 1200)), padded(200_000), padded(1000)
    with Broker(tmp_path, "max_packet_size 100000") as broker, Listener(broker, "edgesift/#") as listener:
        async with connected(tmp_path / "state") as client:
            await client.subscribe("s", ["cat"], deliver={"kind": "mqtt", "url": broker.url})
            ids = [(await client.send(image)).id for image in images]
            await status_when(client, "s", lambda status: status.backlog == status.set_aside == 1)
            await until(lambda: len(listener.messages) == 4)
            assert await drain(client, "s") == {ids[1]: images[1]}
    events = [json.loads(message.payload) for message in listener.messages[1::2]]
    assert [(event["id"], event["reduced"]) for event in events] == [(ids[0], True), (ids[2], False)]
    assert events[0]["size"] == len(listener.messages[0].payload)


@in_loop
async def test_a_topic_that_nobody_hears_holds_up_no_other(tmp_path):
    with Broker(tmp_path) as broker, Listener(broker, "porch/#") as listener:
        async with connected(tmp_path / "state") as client:
            await client.subscribe(
                "s", ["cat"], deliver={"kind": "mqtt", "url": broker.url, "topic": "{source}"}
            )
            for source in "yard", "yard", "porch", "yard", "porch":
                await client.send(padded(1000), source)
            await status_when(client, "s", lambda status: status.backlog == status.set_aside == 3)
            await until(lambda: len(listener.messages) == 4)


@in_loop
async def test_a_backlog_waits_for_the_listener_to_its_events_that_comes_second(tmp_path):
    with Broker(tmp_path) as broker:
        async with connected(tmp_path / "state") as client:
            await client.subscribe("s", ["cat"], deliver={"kind": "mqtt", "url": broker.url})
            sent = await send(client, 15)
            with Listener(broker, "edgesift/s/image") as images:
                await status_when(client, "s", lambda status: "event yet" in (status.problem or ""))
                with Listener(broker, "edgesift/s/event") as events:
                    await until(lambda: len(events.messages) == len(images.messages) == 15)
    ids = [json.loads(message.payload)["id"] for message in events.messages]
    assert list(zip(ids, (message.payload for message in images.messages), strict=True)) == sent


@in_loop
async def test_keep_newest_spares_the_frame_that_is_being_pushed(tmp_path):
    may_read, taken = asyncio.Event(), []

    async def slowly(request):
        taken.append(None)
        await may_read.wait()
        taken[-1] = await request.content.read()
        return web.Response()

    async with RawTestServer(slowly) as server, connected(tmp_path) as client:
        deliver = {"kind": "webhook", "url": str(server.make_url("/"))}
        await client.subscribe("s", ["cat"], keep_newest=1, deliver=deliver)
        ((_, first),) = await send(client, 1, 20_000_000)
        await until(lambda: taken)
        later = await send(client, 3)
        may_read.set()
        status = await status_when(client, "s", lambda status: not status.backlog)
    assert taken == [first, later[-1][1]] and status.skipped == {"oldest": 2}
