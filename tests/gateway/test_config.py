"""The config file, and reading the model and the certificate again."""

import asyncio
import itertools
import json
import shutil
import signal

import pytest
from PIL import Image

from edgesift.cli import run
from edgesift.errors import EdgesiftError
from edgesift.gateway import Client, GatewayError, serving
from edgesift.gateway.settings import Settings, read_settings
from edgesift.model import save_model
from tests.gateway.broker import Broker, Listener
from tests.gateway.cameras import Camera
from tests.gateway.peers import Certificate, certificate
from tests.gateway.support import (
    Served,
    classifier,
    connected,
    drain,
    encoded,
    eventually,
    in_loop,
    padded,
    picture,
    tiny_model,
)

CONFIG = """
[[sources]]
name = "porch"
kind = "http"
region = {{ left = 0.5 }}

[[sources]]
name = "card"
kind = "folder"
path = "card"
settle = 0.05

[[sources]]
name = "field"
kind = "mqtt"
url = "{broker}"
topic = "cameras/+"

[subscriptions.cats]
classes = ["cat"]
deliver = {{ kind = "mqtt", url = "{broker}", username = "me", password = "hush-hush", topic = "out" }}
"""


def test_frames_go_from_each_kind_of_source_to_a_broker_and_through_its_restart(model_file, tmp_path):
    half = Image.new("RGB", (16, 8), "white")
    half.paste("black", (8, 0, 16, 8))
    images = {"porch": encoded(half), "card": picture(), "cameras/north": padded(600)}
    (tmp_path / "card").mkdir()
    with Broker(tmp_path) as broker:
        (tmp_path / "gateway.toml").write_text(CONFIG.format(broker=broker.url))
        with Served(
            model_file, tmp_path / "state", "localhost:0", "--config", tmp_path / "gateway.toml"
        ) as served:

            def is_connected():
                return served.metrics()["edgesift_source_connected", "field"]

            broker.stop()
            assert served.call("POST", "/v1/frames?source=porch", images["porch"]).json["label"] == "cat"
            assert served.call("POST", "/v1/frames?source=other", images["porch"]).json["label"] == "dog"
            eventually(
                lambda: served.metrics()["edgesift_subscription_failing", "cats"] and not is_connected()
            )
            broker.start()
            with Listener(broker, "out/+") as listener:
                eventually(is_connected)
                (tmp_path / "card" / "1.png").write_bytes(images["card"])
                broker.publish("cameras/north", b"words", picture("dog"), images["cameras/north"])
                eventually(lambda: len(listener.messages) == 6)
            payloads = [message.payload for message in listener.messages]
            events = map(json.loads, payloads[1::2])
            assert {
                event["source"]: image for event, image in zip(events, payloads[::2], strict=True)
            } == images
            assert served.metrics()["edgesift_source_frames_total", "bad", "field"] == 1
            shown = b"".join(served.call("GET", path).body for path in ("/metrics", "/v1/status")).decode()
            served.process.terminate()
            shown += "".join(served.process.communicate(timeout=30))
            assert served.process.returncode == 0
    assert "working again" in shown and "Traceback" not in shown
    assert "hush-hush" not in shown and served.token not in shown


def test_a_camera_reaches_a_folder_over_tls(model_file, tmp_path):
    config, inbox, state = tmp_path / "gateway.toml", tmp_path / "inbox", tmp_path / "state"
    tls = "--tls-cert", certificate().path, "--tls-key", certificate().key
    with Camera() as camera:
        source = f'[[sources]]\nname = "yard"\nkind = "camera"\nurl = "{camera.url("rtsp")}"\nfps = 5\n'
        config.write_text(f'{source}[subscriptions.all]\nclasses = ["cat", "dog", "fox"]\nreduce_to = 32\n')
        with Served(model_file, state, "[::1]:0", "--config", config, *tls) as served:
            fields = ["--name=all", "--want=fox,dog,cat", "--reduce-to=32", f"--into={inbox}", "--once"]
            receive = [
                "receive",
                served.url,
                f"--token-file={state / 'token'}",
                f"--ca-file={tls[1]}",
                *fields,
            ]
            eventually(lambda: run(receive) or any(inbox.iterdir()))
            served.process.terminate()
            assert served.process.wait(30) == 0
    assert {max(Image.open(path).size) for path in inbox.glob("*_yard_*.jpg")} == {32}


@in_loop
async def test_a_subscription_that_leaves_the_file_gets_nothing_new_and_loses_nothing(tmp_path):
    declared = {name: {"classes": [name]} for name in ("cat", "dog")}
    async with connected(tmp_path, subscriptions=declared) as client:
        receipt = await client.send(picture())
        assert (await client.subscribe("cat", ["cat"])).backlog == 1
        for change in client.subscribe("cat", ["fox"]), client.unsubscribe("cat"):
            with pytest.raises(GatewayError, match="set in the config file"):
                await change
    with pytest.raises(EdgesiftError, match=r"'owls' cannot be served.*no class 'owl'"):
        async with connected(tmp_path, subscriptions={"owls": {"classes": ["owl"]}}):
            pass
    async with connected(tmp_path) as client:
        assert (await client.send(picture())).forwarded_to == []
        assert "left the config file" in (await client.subscription("cat")).problem
        assert list(await drain(client, "cat")) == [receipt.id]
        with pytest.raises(GatewayError, match="no subscription"):
            await client.subscription("dog")


@in_loop
async def test_the_model_is_replaced_under_load_unless_a_promise_would_break(tmp_path):
    path, sent, seeds = tmp_path / "model.sift", {}, itertools.count()
    save_model(tiny_model(), path)

    async def camera():
        while not done.is_set():
            image = padded(20_000, next(seeds))
            sent[(await client.send(image)).id] = image
            await asyncio.sleep(0.01)

    async with (
        serving(path, "localhost:0", tmp_path / "state") as gateway,
        Client(gateway.url, gateway.token) as client,
    ):
        await client.subscribe("s", ["cat", "dog"])
        done = asyncio.Event()
        sending = asyncio.gather(camera(), camera())
        for model, cause in (
            (tiny_model(("owl", "dog", "fox")), "no class 'cat'"),
            (tiny_model(images=0), "no calibration scores"),
        ):
            save_model(model, path)
            with pytest.raises(GatewayError, match=f"old model stays.*'s' cannot be served.*{cause}"):
                await gateway.reload()
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(GatewayError, match="cut short"):
            await gateway.reload()
        assert (await client.send(picture("fox"))).label == "fox"
        save_model(tiny_model(("dog", "cat", "owl")), path)
        await gateway.reload()
        assert (await client.send(picture("fox"))).label == "owl"
        done.set()
        await sending
        assert await drain(client, "s") == sent


def test_sighup_reloads_and_a_refusal_leaves_it_running(tmp_path):
    path = tmp_path / "model.sift"
    save_model(tiny_model(), path)
    with Served(path, tmp_path / "state") as served:
        served.process.stderr.readline()
        path.write_text("words")
        served.process.send_signal(signal.SIGHUP)
        assert "the reload was refused" in served.process.stderr.readline()
        save_model(tiny_model(("owl", "dog", "fox")), path)
        served.process.send_signal(signal.SIGHUP)
        assert served.process.stderr.readline() == "reloaded\n"
        assert served.call("POST", "/v1/frames", picture()).json["label"] == "owl"


@in_loop
async def test_tls_needs_a_trusted_certificate_and_takes_a_renewed_one_without_a_restart(tmp_path):
    old, new, files = (
        certificate(),
        Certificate("::1"),
        {key: tmp_path / key for key in ("tls_cert", "tls_key")},
    )

    async def label(ca_file):
        async with Client(gateway.url, gateway.token, ca_file) as client:
            return (await client.send(picture())).label

    shutil.copy(old.path, files["tls_cert"])
    shutil.copy(old.key, files["tls_key"])
    async with serving(classifier(), "[::1]:0", tmp_path / "state", **files) as gateway:
        for ca_file in None, new.path:
            with pytest.raises(GatewayError, match=r"not trusted.*--ca-file"):
                await label(ca_file)
        shutil.copy(new.path, files["tls_cert"])
        with pytest.raises(GatewayError, match="its own key"):
            await gateway.reload()
        assert await label(old.path) == "cat"
        shutil.copy(new.key, files["tls_key"])
        await gateway.reload()
        assert await label(new.path) == "cat"


def test_a_config_file_sets_what_the_flags_leave_out(served, model_file, tmp_path, capsys):
    config = tmp_path / "gateway.toml"
    config.write_text(f'listen = "{served.listen}"\r\nstate = "here"\r\n', encoding="utf-8-sig")
    assert read_settings(config) == Settings(listen=served.listen, state=tmp_path / "here")
    assert run(["serve", str(model_file), "--config", str(config)]) == 2
    assert f"cannot listen on {served.listen}" in capsys.readouterr().err
    assert run(["serve", str(model_file), "--config", str(config), "--listen", "flag"]) == 2
    assert "cannot listen on 'flag'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"port = 1", "port: Extra inputs.*the settings are listen"),
        (b"listen = 8600", "listen: Input should be a valid string"),
        (b'allow_plain_http = "no"', "allow_plain_http"),
        (b"listen = [::1]:8600", "not TOML"),
        (b"\xff\xfe", "not TOML"),
        (b'[[sources]]\nname = "a"\nkind = "http"\n' * 2, "2 sources have the name 'a'"),
        (b'[[sources]]\nname = "a"\nkind = "rtsp"', "'http', 'mqtt', 'camera', 'video', 'folder'"),
        (
            b'[[sources]]\nname = "a"\nkind = "http"\nregion = { left = 1 }',
            "region: a region is .* not 1.0,0,1,1",
        ),
        (
            b'[[sources]]\nname = "a"\nkind = "http"\nregion = { right = 640 }',
            "shares of the frame from 0 to 1.* not 0,0,640.0,1",
        ),
        (b'[[subscriptions]]\nclasses = ["cat"]', r"begin each one with \[subscriptions.NAME\]"),
        (b'[subscriptions."a b"]\nclasses = ["cat"]', "gateway.toml: a subscription's name"),
        (b"[subscriptions.a]\nrecall = 0.9", 'subscriptions.a: give either "classes"'),
    ],
)
def test_a_bad_config_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "gateway.toml").write_bytes(content)
    with pytest.raises(EdgesiftError, match=cause):
        read_settings(tmp_path / "gateway.toml")
