"""Several models in one gateway, and subscriptions that name theirs and their sources."""

from dataclasses import replace

import pytest
from PIL import Image

from edgesift.errors import EdgesiftError
from edgesift.gateway import Client, GatewayError, serving
from edgesift.gateway.pipeline import decoding
from edgesift.gateway.settings import read_settings
from edgesift.model import save_model
from tests.gateway.support import classifier, connected, encoded, get, in_loop, picture, tiny_model

GATE = ("closed", "ajar", "open")
SENDERS = [{"kind": "http", "name": name} for name in ("gate", "yard")]


@pytest.fixture
def models(tmp_path):
    """The gate's model looks only at the right half."""
    gate = tiny_model(GATE)
    gate = replace(gate, preprocessing=replace(gate.preprocessing, region=(0.5, 0, 1, 1)))
    for name, model in ("pets", tiny_model()), ("gate", gate):
        save_model(model, tmp_path / f"{name}.sift")
    (tmp_path / "config").write_text('[models.pets]\npath = "pets.sift"\n[models.gate]\npath = "gate.sift"')
    return read_settings(tmp_path / "config").models


@in_loop
async def test_each_subscription_asks_its_model_of_its_sources_and_a_frame_is_stored_once(
    tmp_path, models, monkeypatch
):
    image, decodings, draft = Image.new("RGB", (64, 8), "white"), [], decoding.draft
    image.paste("black", (0, 0, 32, 8))
    monkeypatch.setattr(decoding, "draft", lambda *given: decodings.append(1) or draft(*given))
    async with (
        serving(None, "localhost:0", tmp_path / "state", models=models, sources=SENDERS) as gateway,
        Client(gateway.url, gateway.token) as client,
    ):
        await client.subscribe("dogs", ["dog"], model="pets")
        await client.subscribe("opened", ["open"], model="gate", sources=["gate"])
        both = await client.send(encoded(image), "gate")
        assert (both.label, both.forwarded_to, len(decodings)) == ("dog", ["dogs", "opened"], 1)
        assert (await client.send(encoded(image), "yard")).forwarded_to == ["dogs"]
        (opened,), (dog, _) = await client.frames("opened"), await client.frames("dogs")
        assert (opened.id, opened.label, opened.model) == (both.id, "open", "gate")
        assert (dog.id, dog.label, dog.model) == (both.id, "dog", "pets")
        status = (await get(client, "v1/status"))[1]
        assert status["totals"]["bytes_forwarded"] == 2 * len(encoded(image))
        assert status["models"]["gate"]["classes"] == list(GATE)

        for fields, refusal in (
            ({"model": "door"}, "no model 'door'; the gateway has 'pets', 'gate'"),
            ({}, 'name its "model"'),
            ({"model": "gate"}, "the model 'gate' has no class 'cat'"),
            (
                {"model": "pets", "sources": ["gate", "porch"]},
                "no source 'porch'; the gateway has 'gate', 'yard'",
            ),
        ):
            with pytest.raises(GatewayError, match=refusal):
                await client.subscribe("s", ["cat"], **fields)

        save_model(tiny_model(("owl", "dog", "fox")), tmp_path / "pets.sift")
        await gateway.reload("gate")
        assert (await client.send(picture("cat"))).label == "cat"
        save_model(tiny_model(), tmp_path / "gate.sift")
        with pytest.raises(GatewayError, match=r"old model 'gate' stays.*'opened' cannot be served"):
            await gateway.reload()
        assert (await client.send(picture("cat"))).label == "owl"
        assert (await client.send(picture("fox"), "gate")).forwarded_to == ["opened"]
        with pytest.raises(GatewayError, match="no model 'door'"):
            await gateway.reload("door")


@in_loop
async def test_a_subscription_with_no_model_keeps_the_one_given_first(tmp_path, models):
    async with connected(tmp_path / "state") as client:
        await client.send(picture(), "porch")
        await client.subscribe("cats", ["cat"], sources=["porch"])
    async with connected(tmp_path / "state", models=models) as client:
        assert "no source 'porch'" in (await client.subscription("cats")).problem
        assert (await client.send(picture(), "porch")).forwarded_to == ["cats"]
        assert (await client.subscription("cats")).problem is None


@pytest.mark.parametrize(
    ("model", "fields", "refusal"),
    [
        (classifier, {"model": "door"}, "'s' cannot be served: there is no model 'door'"),
        (classifier, {"sources": ["door"]}, "'s' cannot be served: there is no source 'door'"),
        (lambda: None, {}, "give a model"),
    ],
)
@in_loop
async def test_a_start_refuses_an_unknown_name(tmp_path, model, fields, refusal):
    with pytest.raises(EdgesiftError, match=refusal):
        async with serving(
            model(), "localhost:0", tmp_path, subscriptions={"s": {"classes": ["cat"], **fields}}
        ):
            pass
