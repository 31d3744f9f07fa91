"""A real Mosquitto on loopback, and a plain client of it."""

import asyncio
import getpass
import os
import shutil
import socket
import subprocess
import threading
from contextlib import asynccontextmanager, suppress

import pytest
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.gateway.peers import PASSWORD, certificate, free_port
from tests.gateway.support import eventually

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


class Broker:
    """`url` is open to all. `guarded_url` has TLS and takes the user "edge", for topics under open/."""

    def __init__(self, folder, *settings):
        if not MOSQUITTO:
            pytest.skip("mosquitto is not installed")
        self.folder = folder
        self.port, guarded_port = free_port(), free_port()
        self.url, self.guarded_url = f"mqtt://[::1]:{self.port}", f"mqtts://[::1]:{guarded_port}"
        self._config, self._ports = folder / "mosquitto.conf", (self.port, guarded_port)
        subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "passwords", "edge", PASSWORD], check=True)
        (folder / "acl").write_text("user edge\ntopic open/#\n")
        lines = [
            *("per_listener_settings true", f"user {getpass.getuser()}", "log_dest none"),
            *("set_tcp_nodelay true", f"persistence_location {folder}/", *settings),
            *(f"listener {self.port} ::1", "allow_anonymous true"),
            *(f"listener {guarded_port} ::1", f"password_file {folder}/passwords", f"acl_file {folder}/acl"),
            *(f"certfile {certificate().path}", f"keyfile {certificate().key}"),
        ]
        self._config.write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self._config])
        eventually(lambda: all(map(_is_listening, self._ports)))

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def publish(self, topic, *payloads, qos=1, retain=False, **tags):
        properties = Properties(PacketTypes.PUBLISH)
        if tags:
            properties.UserProperty = list(tags.items())
        with Listener(self, "sync") as peer:
            for payload in payloads:
                peer.client.publish(topic, payload, qos, retain, properties)
            # Messages keep their order, so when this one is back the broker has dealt with the rest.
            peer.client.publish("sync", qos=qos)
            eventually(lambda: peer.messages)


class Listener:
    """Collects a topic's messages."""

    def __init__(self, broker, topic):
        self.messages = []
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        self.client.on_connect = lambda *_: self.client.subscribe(topic, 1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _, __, message: self.messages.append(message)
        self.client.connect("::1", broker.port)
        self.client.loop_start()
        assert subscribed.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()


@asynccontextmanager
async def only_311(broker, refusal=b"\x20\x02\x00\x01"):
    """A URL at which the broker answers MQTT 5 with this refusal and hangs up, as an older one does."""
    tasks = []

    async def relay(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        start = await reader.readuntil(b"MQTT") + await reader.readexactly(1)
        if start[-1] == 5:
            await reader.read(2**16)
            writer.write(refusal)
            return writer.close()
        behind, to_broker = await asyncio.open_connection("::1", broker.port)
        to_broker.write(start)
        return await asyncio.gather(relay(reader, to_broker), relay(behind, writer))

    async with await asyncio.start_server(serve, "::1", port := free_port()):
        yield f"mqtt://[::1]:{port}"
        await asyncio.gather(*tasks)


def _is_listening(port):
    with socket.socket(socket.AF_INET6) as probe:
        return probe.connect_ex(("::1", port)) == 0
