"""Delivery by MQTT, against Mosquitto."""

import asyncio
import json
import signal
import time
import tracemalloc
from contextlib import aclosing, suppress
from urllib.parse import unquote

import pytest

from edgesift.gateway.api.destinations import MqttDestination
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.deliveries import make_transport, mqtt
from edgesift.gateway.deliveries.base import DeliveryError
from tests.gateway.broker import Broker, Listener
from tests.gateway.peers import PASSWORD, certificate, delivery, free_port, push, running, until
from tests.gateway.support import eventually, in_loop, padded, picture


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


def transport_to(url, **settings):
    return aclosing(make_transport(MqttDestination(url=url, **settings)))


@in_loop
async def test_each_frame_is_its_image_and_then_its_event(broker):
    images = [padded(300, seed) for seed in range(5)]
    with Listener(broker, "#") as listener:
        async with transport_to(broker.url) as transport:
            for number, image in enumerate(images):
                await push(transport, delivery(id=f"a-{number}"), "cats", image)
        await until(lambda: len(listener.messages) == 10)
    assert [message.topic for message in listener.messages] == [
        "edgesift/cats/image",
        "edgesift/cats/event",
    ] * 5
    assert {(message.qos, message.retain) for message in listener.messages} == {(1, False)}
    assert [message.payload for message in listener.messages[::2]] == images
    assert dict(listener.messages[8].properties.UserProperty)["id"] == "a-4"
    event = json.loads(listener.messages[9].payload)
    assert event == delivery(id="a-4", size=len(images[4])).model_dump(mode="json") | {"subscription": "cats"}


@in_loop
async def test_a_name_stays_one_level_of_text(broker):
    names = ["a/b", "#", "+", "$SYS", "two\nlines\0", "Möwe 鳥 <b>", "50%2F", "{source}", "\uffff\x85"]
    with Listener(broker, "+/+/event") as listener:
        async with transport_to(broker.url, topic="{class}/{source}") as transport:
            for name in names:
                await push(transport, delivery(matched=name, source=name), "cats", picture())
        await until(lambda: len(listener.messages) == len(names))
    for name, message in zip(names, listener.messages, strict=True):
        assert [unquote(level) for level in message.topic.split("/")] == [name, name, "event"]
        assert json.loads(message.payload)["matched"] == name
    assert listener.messages[5].topic.startswith("Möwe 鳥 <b>/")


@in_loop
async def test_a_frame_that_nobody_would_get_is_not_given_up(broker, monkeypatch):
    monkeypatch.setattr(mqtt, "EVENT_WAIT_SECONDS", 0.2)
    async with (
        transport_to(broker.url) as transport,
        transport_to(broker.url, need_listener=False) as careless,
    ):
        with pytest.raises(DeliveryError, match="nobody subscribes to edgesift/cats/image"):
            await push(transport, delivery(), "cats", picture())
        await push(careless, delivery(), "cats", picture())
        with Listener(broker, "edgesift/cats/image") as listener:
            with pytest.raises(DeliveryError, match="nobody subscribes to edgesift/cats/event yet"):
                await push(transport, delivery(), "cats", picture())
            # In the end it takes the listener for one that wants only images.
            await asyncio.sleep(0.25)
            await push(transport, delivery(), "cats", picture())
            await push(transport, delivery(id="a-2"), "cats", picture("dog"))
            await until(lambda: len(listener.messages) == 2)
    assert [message.payload for message in listener.messages] == [picture(), picture("dog")]


@in_loop
async def test_it_fails_while_the_broker_is_away_and_works_when_it_is_back(broker):
    async with transport_to(broker.url, need_listener=False, timeout=0.5) as transport:
        await push(transport, delivery(), "cats", picture())
        broker.stop()
        for problem in "it hung up", "Connection refused":
            with pytest.raises(DeliveryError, match=problem):
                await push(transport, delivery(), "cats", picture())
        broker.start()
        await push(transport, delivery(), "cats", picture())
        broker.process.send_signal(signal.SIGSTOP)
        with pytest.raises(DeliveryError, match="timed out"):
            await push(transport, delivery(), "cats", picture())
        broker.process.send_signal(signal.SIGCONT)
        await push(transport, delivery(), "cats", picture())


@in_loop
async def test_a_send_that_is_cancelled_half_way_does_not_spoil_the_next(broker):
    async with transport_to(broker.url, need_listener=False) as transport:
        await push(transport, delivery(), "cats", picture())
        broker.process.send_signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(push(transport, delivery(), "cats", padded(20 * MIB)), 0.1)
        broker.process.send_signal(signal.SIGCONT)
        with Listener(broker, "+/+/image") as listener:
            await push(transport, delivery(), "cats", picture("dog"))
            await until(lambda: listener.messages)
    assert [message.payload for message in listener.messages] == [picture("dog")]


@in_loop
async def test_a_large_photo_crosses_tls_and_a_forbidden_topic_is_a_failure(broker):
    login = {"username": "edge", "password": PASSWORD, "ca_file": certificate().path}
    photo = padded(20 * MIB)
    with Listener(broker, "+/image") as listener, Listener(broker, "+/event"):
        async with transport_to(broker.guarded_url, topic="{subscription}", **login) as transport:
            with pytest.raises(DeliveryError, match="on closed/image: Not authorized"):
                await push(transport, delivery(), "closed", picture())
            await push(transport, delivery(), "open", photo)
        await until(lambda: listener.messages)
    assert [message.payload for message in listener.messages] == [photo]


@pytest.mark.parametrize("limit", ["message_size_limit", "max_packet_size"])
@in_loop
async def test_a_frame_over_the_brokers_limit_is_a_failure(tmp_path, limit):
    with Broker(tmp_path, f"{limit} 1000") as broker:
        async with transport_to(broker.url, need_listener=False) as transport:
            with pytest.raises(DeliveryError, match="did not take 2,000 bytes"):
                await push(transport, delivery(), "cats", padded(2000))


@in_loop
async def test_failed_sends_keep_no_copy_of_the_photo(tmp_path):
    photo = padded(MIB)
    with Broker(tmp_path, "max_packet_size 1000") as broker:
        async with transport_to(broker.url) as transport:
            tracemalloc.start()
            for _ in range(3):
                with suppress(DeliveryError):
                    await push(transport, delivery(), "cats", bytes(bytearray(photo)))
            await asyncio.sleep(0.01)
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
    assert held < MIB


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (b"\x20\x02\x00\x01", "Unsupported protocol version"),
        (b"HTTP/1.1 400 Bad\r\n\r\n" * 9, "the broker at"),
    ],
)
@in_loop
async def test_a_server_without_mqtt_5_or_311_is_a_failure(answer, problem):
    async def serve(reader, writer):
        writer.write(answer)
        await reader.read()
        writer.close()

    port = free_port()
    async with (
        await asyncio.start_server(serve, "::1", port),
        transport_to(f"mqtt://[::1]:{port}") as transport,
    ):
        started = time.monotonic()
        with pytest.raises(DeliveryError, match=problem):
            await push(transport, delivery(), "cats", picture())
        assert time.monotonic() - started < 10


def test_it_works_on_a_loop_that_cannot_watch_sockets_as_on_windows(broker):
    class Unwatching(asyncio.SelectorEventLoop):
        add_reader, remove_reader = (
            asyncio.AbstractEventLoop.add_reader,
            asyncio.AbstractEventLoop.remove_reader,
        )
        add_writer, remove_writer = (
            asyncio.AbstractEventLoop.add_writer,
            asyncio.AbstractEventLoop.remove_writer,
        )

    async def round_trip():
        async with (
            running(state=broker.folder, kind="mqtt", url=broker.url, topic="camera") as ingest,
            transport_to(broker.url) as transport,
        ):
            await until(lambda: ingest.connected)
            broker.publish("camera", photo)
            await until(lambda: ingest.frames)
            await push(transport, delivery(), "cats", ingest.images[0])

    photo = padded(5 * MIB)
    with Listener(broker, "edgesift/#") as listener, asyncio.Runner(loop_factory=Unwatching) as runner:
        runner.run(round_trip())
        eventually(lambda: listener.messages)
    assert listener.messages[0].payload == photo
