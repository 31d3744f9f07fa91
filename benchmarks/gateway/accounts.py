"""Faults under which some frames cannot arrive. Each wanted frame must be delivered, kept or counted.

`faults` runs them. Each gives the frames wanted, those delivered, and the others by reason.
"""

import asyncio
import io
import os
import random
import subprocess
import time
from collections import Counter
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from paho.mqtt.client import Client as MqttClient
from paho.mqtt.enums import CallbackAPIVersion
from PIL import ExifTags, Image

from benchmarks.gateway.harness import shell
from edgesift.gateway import Client, serving
from edgesift.gateway.client.download import Receiver
from edgesift.gateway.client.upload import send_files


class Bench:
    def __init__(self, classifier, photo, folder):
        self._classifier, self.folder = classifier, folder
        self.picture = Image.open(io.BytesIO(photo)).convert("RGB")
        self.photo = jpeg(self.picture)

    def frame(self, padding):
        """The padding lies in comments, so that the file ends as a JPEG does."""
        comments = (b"\xff\xfe\x27\x12" + random.randbytes(10_000) for _ in range(1 + padding // 10_000))
        return self.photo[:2] + b"".join(comments) + self.photo[2:]

    @asynccontextmanager
    async def gateway(self, subscriptions, state="state", **settings):
        """Each subscription wants every frame."""
        everything = {"classes": self._classifier.classes, "speed": "fast"}
        settings["subscriptions"] = {name: everything | fields for name, fields in subscriptions.items()}
        async with (
            serving(self._classifier, "[::1]:0", self.folder / state, **settings) as gateway,
            Client(gateway.url, gateway.token) as client,
        ):
            yield client

    async def receive(self, client, name):
        """The bytes of all that waits, as `edgesift receive` saves them."""
        saved = []

        def keep(_, path):
            saved.append(path.read_bytes())
            path.unlink()

        await Receiver(client, name, self.folder, keep, print).run(once=True)
        return saved


def jpeg(picture, **options):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=95, **options)
    return file.getvalue()


@asynccontextmanager
async def webhook(status_for=lambda body: 200):
    taken = set()

    async def handle(request):
        status = status_for(await request.content.read())
        if status == 200:
            taken.add(request.headers["Edgesift-Id"])
        return web.Response(status=status)

    async with RawTestServer(handle) as server:
        yield {"kind": "webhook", "url": str(server.make_url("/"))}, taken


async def undelivered(client, name, count):
    """Once a pushed subscription has been offered `count` frames and has none left to try."""
    while (status := await client.subscription(name)).forwarded < count or status.backlog > status.set_aside:
        await asyncio.sleep(0.2)
    return Counter(status.skipped) + Counter({"set aside": status.set_aside})


async def slow_link(bench, count=20):
    """A frame of 7 MB each second, for a webhook behind 2 MB/s that keeps only the newest."""
    (folder := bench.folder / "camera").mkdir()
    source = {"kind": "folder", "name": "camera", "path": folder, "settle": 0.1, "delete": True}
    shell("tc qdisc add dev lo root tbf rate 16mbit burst 256kb latency 200ms")
    try:
        async with (
            webhook() as (deliver, taken),
            bench.gateway({"s": {"keep_newest": 1, "deliver": deliver}}, sources=[source]) as client,
        ):
            for number in range(count):
                (folder / f"{number}.jpg").write_bytes(bench.frame(7_000_000))
                await asyncio.sleep(1)
            others = await undelivered(client, "s", count)
            return count, len(taken), others
    finally:
        shell("tc qdisc del dev lo root")


async def send_mixed(bench, client, count):
    """One in ten is a large photo, and one in ten is as large but too small a picture to reduce."""
    large = jpeg(Image.frombytes("RGB", (2000, 1500), random.randbytes(9_000_000)))
    for number in range(count):
        await client.send({3: large, 7: bench.frame(2_500_000)}.get(number % 10) or bench.frame(0))
    return await undelivered(client, "s", count)


async def refusing_webhook(bench, count=50):
    async with (
        webhook(lambda body: 413 if len(body) > 2_000_000 else 200) as (deliver, taken),
        bench.gateway({"s": {"deliver": deliver}}) as client,
    ):
        others = await send_mixed(bench, client, count)
        return count, len(taken), others


async def refusing_broker(bench, count=50):
    lines = (
        "listener 1883 ::1",
        "allow_anonymous true",
        "user root",
        "log_dest none",
        "max_packet_size 2000000",
    )
    (config := bench.folder / "mosquitto.conf").write_text("\n".join(lines))
    listener, events = MqttClient(CallbackAPIVersion.VERSION2), set()
    listener.on_connect = lambda *_: listener.subscribe("edgesift/s/event", 1)
    listener.on_message = lambda _, __, message: events.add(message.payload)
    with subprocess.Popen(["mosquitto", "-c", config], stderr=subprocess.DEVNULL) as broker:
        try:
            listener.connect_async("::1")
            listener.loop_start()
            async with bench.gateway({"s": {"deliver": {"kind": "mqtt", "url": "mqtt://[::1]"}}}) as client:
                others = await send_mixed(bench, client, count)
                await asyncio.sleep(1)
                return count, len(events), others
        finally:
            listener.loop_stop()
            broker.terminate()


async def wrong_clocks(bench, count=64):
    """Photos taken an hour apart, under a quiet time of a minute. Each card is sent twice, and watched."""
    now = time.time()
    cards = {
        "copied": lambda hour: (now - 3600 * (count - hour), now),
        "stuck": lambda hour: (10**9, 10**9),
        "alike": lambda hour: (None, now),
        "ahead": lambda hour: (None, now + 3600 * (hour + 1)),
    }
    for name, times in cards.items():
        (bench.folder / name).mkdir()
        for hour in range(count):
            (taken, modified), exif, path = times(hour), Image.Exif(), bench.folder / name / f"{hour:02}.jpg"
            if taken:
                exif[ExifTags.Base.DateTime] = time.strftime("%Y:%m:%d %H:%M:%S", time.gmtime(taken))
            path.write_bytes(jpeg(bench.picture, exif=exif))
            os.utime(path, (modified, modified))
    sources = [{"kind": "folder", "name": name, "path": bench.folder / name, "settle": 0.1} for name in cards]
    async with bench.gateway({"s": {"quiet_seconds": 60}}, sources=sources) as client:
        for name in cards:
            async for _ in send_files(client, 2 * sorted((bench.folder / name).iterdir()), f"sent {name}"):
                pass
        await asyncio.sleep(5)
        # A frame that is skipped here is lost, whether or not it is counted.
        return 2 * len(cards) * count, len(await bench.receive(client, "s")), Counter()


async def forgotten_subscriber(bench, count=300):
    """Both want every frame. The live one must get all, and the other is collected only at the end."""
    async with bench.gateway({"forgotten": {}, "live": {}}, outbox_megabytes=10) as client:
        for _ in range(count):
            await client.send(frame := bench.frame(100_000))
            assert await bench.receive(client, "live") == [frame]
        delivered = count + len(await bench.receive(client, "forgotten"))
        return 2 * count, delivered, Counter((await client.subscription("forgotten")).skipped)


async def damaged_outboxes(bench, count=50, rounds=40):
    """Each has up to 8 kB zeroed at a random place past its first quarter, or loses its end."""
    delivered, others = 0, Counter()
    for number in range(rounds):
        sent, state = {bench.frame(0) for _ in range(count)}, bench.folder / f"state-{number}"
        async with bench.gateway({"s": {}}, state.name) as client:
            for frame in sent:
                await client.send(frame)
        with (state / "outbox.sqlite").open("r+b") as file:
            file.seek(random.randrange(file.seek(0, os.SEEK_END) // 4, file.tell()))
            file.write(bytes(random.choice([16, 512, 8192]))) if number % 4 else file.truncate()
        async with bench.gateway({"s": {}}, state.name) as client:
            received = await bench.receive(client, "s")
            assert sent.issuperset(received), "a frame was altered"
            delivered += len(received)
            others.update((await client.subscription("s")).skipped)
    return rounds * count, delivered, others


FAULTS = slow_link, refusing_webhook, refusing_broker, wrong_clocks, forgotten_subscriber, damaged_outboxes


def account(fault, classifier, photo, folder):
    """A row of the table."""
    wanted, delivered, others = asyncio.run(fault(Bench(classifier, photo, folder)))
    counted = ", ".join(f"{count} {reason}" for reason, count in others.items()) or "0"
    uncounted = wanted - delivered - others.total()
    return fault.__name__.replace("_", " "), f"{wanted:,}", f"{delivered:,}", counted, f"{uncounted:,}"
