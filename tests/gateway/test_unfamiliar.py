"""What the gateway does with frames that the model calls unfamiliar."""

import io
import logging
import time
from dataclasses import replace

import aiohttp
import numpy as np
import pytest
from PIL import Image

from edgesift.gateway import Client, serving
from edgesift.gateway.pipeline.drift import DriftMonitor
from edgesift.gateway.pipeline.matching import Decision, Matcher
from edgesift.gateway.pipeline.thumbnails import detail_of, is_same_picture
from tests.gateway.support import classifier, connected, encoded, grey, in_loop

SIDE = 128
DARK, LIT = grey(5), grey(40)


@pytest.fixture
def dark_is_unfamiliar(monkeypatch):
    decide = Matcher.decide

    def marking(matcher, pixels):
        decision, is_dark = decide(matcher, pixels), bool(pixels.min() < 20)
        for match in decision.matches:
            match.prediction = replace(match.prediction, unfamiliar=is_dark)
        return Decision(replace(decision.deepest, unfamiliar=is_dark), decision.matches)

    monkeypatch.setattr(Matcher, "decide", marking)


def shot(scene, chance, noise=3):
    """Through a sensor and a JPEG, as the model's input."""
    sensor = np.kron(scene, np.ones((3, 3)))
    levels = np.clip(sensor + chance.normal(0, noise, sensor.shape), 0, 255).astype(np.uint8)
    decoded = Image.open(io.BytesIO(encoded(Image.fromarray(levels), "JPEG", quality=60)))
    return detail_of(np.asarray(decoded.resize((SIDE, SIDE), Image.Resampling.BILINEAR))[..., None])


def test_a_covered_lens_is_one_picture_through_noise_exposure_and_a_printed_clock():
    chance, (y, x) = np.random.default_rng(0), np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    glow = 35 - 12 * (x * x + y * y)
    first = shot(glow, chance)
    for exposure in np.linspace(0.6, 1.6, 12):
        scene = glow * exposure
        scene[5:9, 4:40] = 255 * chance.integers(0, 2, (4, 36))
        assert is_same_picture(shot(scene, chance, noise=6), first)


def test_a_small_dim_animal_anywhere_in_a_still_night_is_another_picture():
    chance = np.random.default_rng(0)
    night = np.kron(chance.uniform(20, 70, (16, 16)), np.ones((8, 8)))
    empty = shot(night, chance)
    assert is_same_picture(shot(1.2 * night, chance), empty)
    for top, left in [(0, 0), (123, 50), *chance.integers(0, 123, (20, 2))]:
        scene = night.copy()
        scene[top : top + 4, left : left + 5] += 25
        assert not is_same_picture(shot(scene, chance), empty)


def test_a_camera_turns_and_returns_once_and_stray_frames_turn_none(caplog):
    caplog.set_level(logging.INFO)
    drift, chance = DriftMonitor(), np.random.default_rng(0)
    for is_stray in chance.random(20_000) < 0.02:
        drift.observe("yard", bool(is_stray))
    assert not caplog.messages
    for is_unfamiliar in [True] * 10 + [True, False] * 50:
        drift.observe("porch", is_unfamiliar)
        drift.observe("yard", False)
    assert drift.turned == {"porch"} and len(caplog.messages) == 1
    for _ in range(20):
        drift.observe("porch", False)
    assert not drift.turned and caplog.messages[1:] == ["source porch is familiar again"]


@in_loop
async def test_a_covered_camera_is_shown_and_sends_one_frame_in_ten_minutes(
    tmp_path, dark_is_unfamiliar, monkeypatch, caplog
):
    async with (
        serving(classifier(), "localhost:0", tmp_path) as gateway,
        Client(gateway.url, gateway.token) as client,
        aiohttp.ClientSession(gateway.url, headers={"Authorization": f"Bearer {gateway.token}"}) as http,
    ):
        await client.subscribe("recall", ["cat"])
        await client.subscribe("top", ["cat"], "slow")
        assert not (await client.send(LIT, "porch")).unfamiliar
        for minute in range(21):
            monkeypatch.setattr(time, "time", lambda minute=minute: 1e9 + 60 * minute)
            assert (await client.send(DARK, "porch")).unfamiliar
        assert (await client.subscription("recall")).skipped == {"unfamiliar": 18}
        assert (await client.subscription("top")).backlog == 22
        assert caplog.text.count("source porch has turned unfamiliar") == 1
        (source,) = (await (await http.get("/v1/status")).json())["sources"]
        assert (source["unfamiliar"], source["unfamiliar_frames"]) == (True, 21)
        assert 'edgesift_source_unfamiliar{source="porch"} 1' in await (await http.get("/metrics")).text()
        assert "recall" in (await client.send(DARK, "yard")).forwarded_to
    async with connected(tmp_path) as client:
        assert [frame.unfamiliar for frame in await client.frames("recall")] == [False] + [True] * 4
