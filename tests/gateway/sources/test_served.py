"""Sources and deliveries inside a real `edgesift serve`, and the manual's config files."""

import json
import re
import signal
import time
from pathlib import Path

import pytest

from edgesift.gateway.settings import read_settings
from tests.gateway.broker import Broker, Listener
from tests.gateway.cameras import Camera, number_of
from tests.gateway.peers import PASSWORD, certificate, free_port
from tests.gateway.support import Served, eventually, picture

DOCS = Path(__file__).parents[3] / "docs"


def example(page):
    return re.search(r"```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


@pytest.fixture
def serve(model_file, tmp_path):
    def start(config):
        (tmp_path / "gateway.toml").write_text(config)
        return Served(model_file, tmp_path / "state", "localhost:0", "--config", tmp_path / "gateway.toml")

    return start


def waiting(served, name):
    frames = served.call("GET", f"/v1/subscriptions/{name}/frames?limit=1000").json["frames"]
    return [served.call("GET", f"/v1/frames/{frame['id']}").body for frame in frames]


@pytest.mark.parametrize("page", ["sources.md", "deliveries.md"])
def test_the_manuals_examples_are_valid(page, tmp_path):
    (tmp_path / "gateway.toml").write_text(example(page))
    settings = read_settings(tmp_path / "gateway.toml")
    assert len(settings.sources) + len(settings.subscriptions) >= 2


def test_the_home_assistant_page_works_as_far_as_the_broker(serve, tmp_path):
    page = (DOCS / "home-assistant.md").read_text()
    with (
        Broker(tmp_path) as broker,
        Listener(broker, "#") as listener,
        Camera(login=("viewer", "the camera's password")) as camera,
    ):
        config = example("home-assistant.md").replace("rtsp://camera.lan/stream2", camera.url("rtsp"))
        with serve(config.replace("mqtt://homeassistant.lan", broker.url)) as served:
            eventually(lambda: len(listener.messages) >= 2)
            served.process.kill()
            # The camera's decoder does not outlive the gateway.
            eventually(lambda: not camera.viewers)
    image, event = listener.messages[:2]
    assert [image.topic, event.topic] == re.findall(r"topic: (\S+)", page)
    assert number_of(image.payload) in camera.sent
    facts = json.loads(event.payload)
    assert [facts[field] for field in re.findall(r"payload_json\.(\w+)", page)] == ["cat", "garden"]


def test_frames_cross_a_broker_restart_and_no_secret_is_shown(serve, tmp_path):
    login = f'username = "edge"\npassword = "{PASSWORD}"'
    with Broker(tmp_path, "persistence true") as broker, Camera() as camera:
        guarded = f'kind = "mqtt"\nurl = "{broker.guarded_url}"\nca_file = "{certificate().path}"\n{login}'
        camera.mode = "silent"
        config = f"""
            [[sources]]\nname = "boxes"\ntopic = "open/in"\n{guarded}
            [[sources]]\nname = "silent"\nkind = "camera"\nurl = "{camera.url("rtsp")}"\n{login}
            [[sources]]\nname = "off"\nkind = "camera"\nurl = "http://me:s3cret@[::1]:{free_port()}/s3cret"
            [subscriptions.dead]\nclasses = ["cat"]
            deliver = {{ kind = "webhook", url = "http://[::1]:{free_port()}/s3cret?s3cret" }}
            [subscriptions.cats]\nclasses = ["cat"]
            [subscriptions.cats.deliver]\ntopic = "open/out"\n{guarded}
        """
        with serve(config) as served:

            def source(name):
                return {each["name"]: each for each in served.call("GET", "/v1/status").json["sources"]}[name]

            eventually(lambda: source("boxes")["connected"])
            broker.publish("open/in", picture(), b"words", picture("fox"))
            eventually(lambda: len(waiting(served, "cats")) == 1)
            broker.stop()
            broker.start()
            broker.publish("open/in", picture(kind="JPEG"))
            with Listener(broker, "open/out/image") as listener, Listener(broker, "open/out/event") as events:
                eventually(lambda: len(listener.messages) == len(events.messages) == 2)
            assert [message.payload for message in listener.messages] == [picture(), picture(kind="JPEG")]
            assert waiting(served, "dead") == [picture(), picture(kind="JPEG")]
            eventually(lambda: camera.viewers and source("off")["problem"])
            assert source("boxes")["bad"] >= 1

            routes = "/", "/v1/status", "/v1/subscriptions", "/metrics"
            shown = b"".join(served.call("GET", route).body for route in routes).decode()
            stopped = time.monotonic()
            served.process.send_signal(signal.SIGTERM)
            log = "".join(served.process.communicate(timeout=30))
            assert served.process.returncode == 0 and time.monotonic() - stopped < 5
    assert all(f"the {peer} at" in log for peer in ("broker", "camera", "webhook"))
    assert "Traceback" not in log and not re.search("s3cret|hush", shown + log)


def test_each_file_of_a_folder_is_forwarded_once_through_a_kill(serve, tmp_path):
    images = [picture(kind="JPEG") + bytes(number) for number in range(100)]
    (tmp_path / "in").mkdir()
    for number, image in enumerate(images):
        (tmp_path / "in" / f"{number:03}.jpg").write_bytes(image)
    config = """
        sources = [{ name = "trail", kind = "folder", path = "in", settle = 0.1 }]
        subscriptions.cats.classes = ["cat"]
    """
    for count in 20, len(images):
        with serve(config) as served:
            eventually(lambda n=count: served.call("GET", "/v1/subscriptions/cats").json["backlog"] >= n)
            taken = waiting(served, "cats") if count == len(images) else None
    assert taken == images
