"""A source's steady class, pulled and over MQTT."""

import asyncio
import json
import random
from dataclasses import replace

import numpy as np
import pytest

import edgesift
from edgesift.gateway import GatewayError
from edgesift.gateway.api.schemas import Rule
from edgesift.gateway.deliveries import worker
from edgesift.gateway.pipeline.states import State, States
from edgesift.gateway.pipeline.types import Frame, Match, Subscription
from edgesift.model.familiarity import Familiarity, describe
from edgesift.runtime import Prediction
from tests.gateway.broker import Broker, Listener
from tests.gateway.peers import until
from tests.gateway.support import connected, eventually, in_loop, padded, picture, tiny_model

GATE = Subscription(1, "gate", Rule(state=True))


def changes(states, readings, start=0):
    """The changes that these readings make, one a second, each with its time."""
    made = []
    for second, value in enumerate(readings, start):
        frame = Frame(str(second), "yard", second, second)
        reading = Match(GATE, Prediction(value, 1, 0), value, state=value)
        if states.observe(frame, reading, "yard", False, second):
            states.settle(frame, reading, True, False, second)
            made.append((second, reading.state))
    return made


def test_single_wrong_frames_neither_make_nor_hide_a_change():
    chance, truth = random.Random(0), []
    for number in range(100):
        truth += ["oc"[number % 2]] * chance.randrange(15, 200)
    seen = [chance.choice("oc?") if chance.random() < 0.02 else value for value in truth]
    made = changes(States(), seen)
    assert "".join(state for _, state in made) == "oc" * 50
    assert all(truth[second] == state for second, state in made)


def test_late_frames_undo_nothing_and_a_state_that_never_shows_is_unknown():
    states = States()
    assert changes(states, "oooo", 1000) == [(1003, "o")]
    assert changes(states, "cccccc", 990) == []
    assert changes(states, "cccc", 0) == [(3, "c")]
    assert changes(states, "ab" * 30, 4) == [(35, "unknown")]


def test_a_state_is_unavailable_from_a_silence_or_a_loss_until_a_frame_bears_it_out():
    states = States()
    changes(states, "oooo")
    assert [states.of(1, now)["yard"] for now in (602, 604)] == [State("o", True), State("o", False)]
    changes(states, "o", 700)
    assert states.of(1, 700)["yard"].is_available
    states.disconnect("yard")
    changes(states, "ccc", 701)
    assert not states.of(1, 704)["yard"].is_available
    assert changes(states, "c", 704) and states.of(1, 704)["yard"] == State("c", True)


async def show(client, labels, source="gate"):
    for label in labels:
        await client.send(picture(label), source)


async def sent(client, name="s"):
    return [(frame.source, frame.state, frame.label) for frame in await client.frames(name)]


@in_loop
async def test_each_source_has_its_state_and_a_restart_repeats_none(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat"], state=True)
        await show(client, ["cat"] * 5 + ["dog"] * 3 + ["cat"])
        await show(client, ["dog", "fox"] * 2, "door")
        for clash in {"quiet_seconds": 5}, {"recall": 0.9}, {"hold_back": ["cat"]}:
            with pytest.raises(GatewayError, match='does not go with "state"'):
                await client.subscribe("t", state=True, **clash)
    async with connected(tmp_path) as client:
        assert (await client.subscription("s")).states == {"door": "unavailable", "gate": "unavailable"}
        await show(client, ["cat"] * 5)
        await asyncio.gather(*(client.send(padded(20_000, seed), "door") for seed in range(8)))
        assert await sent(client) == [
            ("gate", "cat", "cat"),
            ("door", "other", "fox"),
            ("door", "cat", "cat"),
        ]
        assert (await client.subscription("s")).states == {"door": "cat", "gate": "cat"}


@in_loop
async def test_an_unfamiliar_picture_is_unknown(tmp_path):
    brightest = describe(np.full((1, 4, 4, 3), 200, np.uint8), 2)[0][0].astype(np.int32)
    wary = edgesift.load(replace(tiny_model(), familiar=Familiarity(2, 0 * brightest, brightest)))
    async with connected(tmp_path, wary) as client:
        await client.subscribe("s", state=True, state_frames=2)
        await show(client, ["cat", "cat", "fox", "fox", "cat", "cat"])
        assert [state for _, state, _ in await sent(client)] == ["cat", "unknown", "cat"]


@in_loop
async def test_a_change_that_is_refused_comes_with_the_retry_and_a_retry_is_no_second_frame(tmp_path):
    async with connected(tmp_path, outbox_megabytes=0.003) as client:
        await client.subscribe("s", state=True, state_frames=2)
        for _ in range(3):
            await client.send(picture("fox"), key="1")
        for seed in range(2):
            await client.send(padded(2990, seed))
        await show(client, ["dog"], "default")
        with pytest.raises(GatewayError, match="full"):
            await client.send(picture("dog"))
        (first,) = await client.frames("s")
        await client.acknowledge("s", [first.id])
        await client.send(picture("dog"))
        assert [first.state, *(state for _, state, _ in await sent(client))] == ["cat", "dog"]


def retained(broker):
    with Listener(broker, "#") as listener:
        listener.client.publish("sync", qos=1)
        eventually(lambda: any(message.topic == "sync" for message in listener.messages))
    return {message.topic: message.payload for message in listener.messages if message.retain}


async def retained_when(broker, topic, payload):
    while (found := await asyncio.to_thread(retained, broker)).get(topic) != payload:
        await asyncio.sleep(0.02)
    return found


@in_loop
async def test_a_broker_retains_the_state_its_picture_and_what_home_assistant_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "STATES_EVERY_SECONDS", 0.02)
    base, gateway = "edgesift/s/Tor%2F1", "edgesift/s/gateway"
    with Broker(tmp_path) as broker:
        fields = {"state": True, "state_frames": 1, "deliver": {"kind": "mqtt", "url": broker.url}}
        async with connected(tmp_path / "state", subscriptions={"s": fields}) as client:
            await retained_when(broker, gateway, b"online")
            with Listener(broker, "+/+/+/state") as listener:
                await show(client, ["cat", "cat", "dog", "cat", "fox"], "Tor/1")
                found = await retained_when(broker, f"{base}/availability", b"online")
                await until(lambda: len(listener.messages) >= 4)
            assert [message.payload for message in listener.messages] == [b"cat", b"dog", b"cat", b"fox"]

            found = await retained_when(broker, f"{base}/state", b"fox")
            configs = {
                name.split("/")[1]: json.loads(text)
                for name, text in found.items()
                if name.endswith("/config")
            }
            sensor, image = configs["sensor"], configs["image"]
            assert (found[sensor["state_topic"]], found[image["image_topic"]]) == (b"fox", picture("fox"))
            assert [found[each["topic"]] for each in sensor["availability"]] == [b"online"] * 2
            assert sensor["device"] == image["device"] and sensor["device"]["name"] == "Tor/1"

            broker.stop()
            broker.start()
            again = await retained_when(broker, gateway, b"online")
            assert again == {name: payload for name, payload in found.items() if name != f"{base}/image"}
        await retained_when(broker, gateway, b"offline")
        async with connected(tmp_path / "state", subscriptions={"s": fields}):
            found = await retained_when(broker, gateway, b"online")
            assert (found[f"{base}/state"], found[f"{base}/availability"]) == (b"fox", b"offline")
