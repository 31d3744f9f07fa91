"""The MQTT source, against Mosquitto."""

import asyncio
import signal
import socket
import time
from datetime import datetime

import pytest

from edgesift.gateway.api.destinations import MqttDestination
from edgesift.gateway.api.limits import MIB
from edgesift.gateway.deliveries import make_transport
from edgesift.gateway.sources import mqtt
from tests.gateway.broker import Broker, Listener, only_311
from tests.gateway.peers import PASSWORD, Recorder, certificate, delivery, push, running, until
from tests.gateway.support import in_loop, padded, picture

IMAGES = [padded(200, seed) for seed in range(30)]


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


def listening(broker, ingest=None, **table):
    return running(ingest, broker.folder, **{"kind": "mqtt", "url": broker.url, "topic": "camera"} | table)


@in_loop
async def test_frames_come_in_order_and_each_is_acknowledged_even_if_it_is_no_image(broker):
    broker.publish("camera", picture("dog"), retain=True)
    async with listening(broker) as ingest:
        await until(lambda: ingest.connected)
        broker.publish("camera", *[b"online", b""] * 5, *IMAGES)
        await until(lambda: len(ingest.frames) == len(IMAGES))
        await asyncio.sleep(0.05)
    assert (ingest.images, ingest.bad) == (IMAGES, 10)
    assert {frame.name for frame in ingest.frames} == {None}

    broker.publish("camera", picture("fox"))
    async with listening(broker) as ingest:
        await until(lambda: ingest.frames)
    assert (ingest.images, ingest.bad) == ([picture("fox")], 0)


@in_loop
async def test_a_frame_that_was_not_yet_safe_comes_again_under_the_same_key(broker):
    async with listening(broker, Recorder(delay=60)) as stuck:
        await until(lambda: stuck.connected)
        broker.publish("camera", *IMAGES)
        await until(lambda: stuck.frames)
    async with listening(broker) as ingest:
        await until(lambda: len(ingest.frames) == len(IMAGES))
    assert ingest.images == IMAGES
    assert ingest.frames[0].key == stuck.frames[0].key
    assert len({frame.key for frame in ingest.frames}) == len(IMAGES)


@in_loop
async def test_a_backlog_outlasts_a_change_of_the_hosts_name_as_in_a_new_container(broker, monkeypatch):
    async with listening(broker) as ingest:
        await until(lambda: ingest.connected)
    broker.publish("camera", *IMAGES)
    monkeypatch.setattr(socket, "gethostname", lambda: "another-container")
    async with listening(broker) as ingest:
        await until(lambda: ingest.images == IMAGES)


@in_loop
async def test_a_full_gateway_leaves_frames_with_the_broker_and_stays_connected(broker, monkeypatch):
    arrivals, put = [], mqtt._Inbox.put
    monkeypatch.setattr(mqtt._Inbox, "put", lambda *arguments: arrivals.append(put(*arguments)))
    async with listening(broker) as ingest:
        await until(lambda: ingest.connected)
        ingest.is_full = True
        broker.publish("camera", *IMAGES)
        await until(lambda: ingest.refusals >= 2)
        assert len(arrivals) == mqtt.MAX_UNACKNOWLEDGED
        ingest.is_full = False
        await until(lambda: len(ingest.frames) == len(IMAGES))
    assert (ingest.images, ingest.skips, ingest.statuses) == (IMAGES, 0, [(True, "")])


@in_loop
async def test_frames_of_qos_0_are_shed_and_counted_past_the_limit(broker, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_WAITING_BYTES", 1000)
    async with listening(broker) as ingest:
        await until(lambda: ingest.connected)
        ingest.is_full = True
        broker.publish("camera", *IMAGES, qos=0)
        await until(lambda: ingest.skips >= 24)
        ingest.is_full = False
        await until(lambda: len(ingest.frames) + ingest.skips == len(IMAGES))
    assert 5 <= len(ingest.frames) <= 6


@in_loop
async def test_oversized_messages_are_refused_and_hold_up_no_other(broker, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_FRAME_BYTES", 1000)
    async with listening(broker) as ingest:
        await until(lambda: ingest.connected)
        broker.publish("camera", *[bytes(2 * MIB)] * 5, picture())
        await until(lambda: ingest.frames)
    assert (ingest.images, ingest.bad) == ([picture()], 5)


@in_loop
async def test_it_subscribes_again_to_a_broker_that_has_forgotten_it(broker):
    async with listening(broker) as ingest:
        for count in 1, 2:
            await until(lambda: ingest.connected)
            broker.publish("camera", picture())
            await until(lambda count=count: len(ingest.frames) == count)
            broker.stop()
            await until(lambda: not ingest.connected)
            broker.start()
    assert ingest.frames[0].key != ingest.frames[1].key


@in_loop
async def test_a_broker_that_keeps_its_sessions_loses_nothing_in_a_restart(tmp_path):
    with Broker(tmp_path, "persistence true") as broker:
        async with listening(broker, Recorder(delay=0.01)) as ingest:
            await until(lambda: ingest.connected)
            broker.publish("camera", *IMAGES)
            await until(lambda: len(ingest.frames) >= 5)
            broker.stop()
            broker.start()
            await until(lambda: IMAGES[-1] in ingest.images)
    assert len(ingest.frames) > len(IMAGES)
    assert list({frame.key: frame.image for frame in ingest.frames}.values()) == IMAGES


@in_loop
async def test_a_frozen_broker_is_noticed(broker):
    async with listening(broker, timeout=1) as ingest:
        await until(lambda: ingest.connected)
        broker.process.send_signal(signal.SIGSTOP)
        await until(lambda: not ingest.connected)
        broker.process.send_signal(signal.SIGCONT)
        await until(lambda: ingest.connected)
    assert "Keep alive timeout" in ingest.problems


@in_loop
async def test_topics_under_a_wildcard_name_their_frames_and_a_sender_may_give_the_time(broker):
    long, moment = "cameras/" + "x" * 300, "2026-05-01T06:30:00+02:00"
    async with listening(broker, topic="cameras/#") as ingest:
        await until(lambda: ingest.connected)
        broker.publish("cameras/Tür <b>/jpeg", picture(), captured=moment)
        for topic in "cameras/a\u2028b", f"{long}1", f"{long}2":
            broker.publish(topic, picture(), captured="yesterday")
        await until(lambda: len(ingest.frames) == 4)
    names = [frame.name for frame in ingest.frames]
    assert names[:2] == ["cameras/Tür <b>/jpeg", r"cameras/a\u2028b"] and names[2] != names[3]
    assert ingest.frames[0].captured == datetime.fromisoformat(moment).timestamp()
    assert (ingest.frames[1].captured, ingest.frames[1].arrived) == (None, pytest.approx(time.time(), abs=30))


@in_loop
async def test_it_does_not_feed_on_the_gateways_own_deliveries(broker):
    async with listening(broker, topic="edgesift/#") as ingest:
        await until(lambda: ingest.connected)
        transport = make_transport(MqttDestination(url=broker.url))
        await push(transport, delivery(), "cats", picture())
        await transport.aclose()
        broker.publish("edgesift/other", picture("dog"))
        await until(lambda: ingest.frames)
    assert (ingest.images, ingest.bad) == ([picture("dog")], 0)


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b""])
@in_loop
async def test_a_broker_of_311_brings_frames_and_takes_them_but_no_old_or_own_one(broker, refusal):
    broker.publish("edgesift/old", picture("fox"), retain=True)
    async with only_311(broker, refusal) as url, listening(broker, url=url, topic="edgesift/#") as ingest:
        await until(lambda: ingest.connected)
        with Listener(broker, "+/+/image") as listener:
            transport = make_transport(MqttDestination(url=url, topic="edgesift/of-311"))
            await push(transport, delivery(), "cats", picture())
            await transport.aclose()
            await until(lambda: listener.messages)
        broker.publish("edgesift/other", picture("dog"), picture("dog"))
        await until(lambda: len(ingest.frames) == 2)
    assert (ingest.images, ingest.bad, ingest.problems) == ([picture("dog")] * 2, 0, "")
    assert ingest.frames[0].key != ingest.frames[1].key and listener.messages[0].payload == picture()


@in_loop
async def test_a_backlog_that_a_broker_of_311_sends_unasked_stays_bounded_and_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_WAITING_MESSAGES", 3)
    held, put = [], mqtt._Inbox.put
    monkeypatch.setattr(
        mqtt._Inbox, "put", lambda inbox, *rest: held.append(put(inbox, *rest) or inbox._queue.qsize())
    )
    with Broker(tmp_path, "max_inflight_messages 0") as broker:
        async with only_311(broker) as url:
            async with listening(broker, url=url) as ingest:
                await until(lambda: ingest.connected)
            broker.publish("camera", *IMAGES)
            async with listening(broker, Recorder(delay=0.003), url=url) as ingest:
                await until(lambda: len(ingest.frames) == len(IMAGES))
    assert (ingest.images, max(held), ingest.problems) == (IMAGES, 3, "")


@in_loop
async def test_tls_and_passwords(broker, capfd):
    right = {"url": broker.guarded_url, "topic": "open/a", "username": "edge", "password": PASSWORD}
    trusting = right | {"ca_file": certificate().path}
    async with listening(broker, **trusting) as ingest:
        await until(lambda: ingest.connected)
        images = [padded(MIB), *IMAGES]
        broker.publish("open/a", *images)
        await until(lambda: ingest.images == images)
    for table, problem in [
        (trusting | {"password": "s3cret"}, "take the connection: Not authorized"),
        (right, "certificate is not trusted"),
        (right | {"ca_file": "/no/such.pem"}, "ca_file"),
        (right | {"url": broker.guarded_url.replace("mqtts", "mqtt")}, "the broker at mqtt://[::1]"),
    ]:
        async with listening(broker, **table) as ingest:
            await until(lambda: ingest.problems)
        assert problem in ingest.problems
        assert "s3cret" not in ingest.problems + "".join(capfd.readouterr())
