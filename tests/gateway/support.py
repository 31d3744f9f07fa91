"""A model whose exits disagree in a known way, and real gateways to run it."""

import asyncio
import functools
import http.client
import io
import json
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import numpy as np
from PIL import ExifTags, Image
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

import edgesift
from edgesift.calibrate.conformal import scores_for
from edgesift.gateway import Client, serving
from edgesift.gateway.daemon import new_loop
from edgesift.model import IMAGE, Affine, Conv, Model, Stage, Threshold
from edgesift.preprocessing import Preprocessing

CLASSES = ("cat", "dog", "fox")
EDGESIFT = (sys.executable, "-c", "from edgesift.cli import main; main()")


def tiny_model(classes=CLASSES, images=39):
    """Exit k reads channel k alone, and names class 0, 1 or 2 for a level near 0, 128 or 255."""
    scaled = Affine(
        name="x", inputs=(IMAGE,), gain=np.full(3, 1 / 255, np.float32), offset=np.zeros(3, np.float32)
    )
    heads = []
    for stage in range(3):
        weights = np.zeros((3, 4, 4, 3), np.float32)
        weights[..., stage] = np.reshape([0, 1, 2], (3, 1, 1))
        heads.append(Conv(name=f"exit{stage}", inputs=("x",), weights=weights, bias=np.float32([0, -4, -16])))
    stages = (Stage((scaled, heads[0])), Stage((heads[1],)), Stage((heads[2],)))
    model = Model(Preprocessing(4, 4), classes, stages)
    if not images:
        return model
    # Calibration saw cats up to level 80, dogs from 48 to 208 and foxes from 176, past where top-1 changes.
    levels = np.concatenate([np.linspace(*span, images) for span in ((0, 80), (48, 208), (176, 255))])
    logits = np.float32([np.outer(levels, [0, 16, 32]) / 255 + [0, -4, -16]] * 3)
    labels = np.repeat([0, 1, 2], images)
    scores = scores_for(model, logits, labels, logits, labels)
    # No exit here is cheaper than another, so the early ones have to be put in.
    thrice = {name: np.repeat(getattr(scores, name), 3, axis=0) for name in ("odds", "rivals", "steps")}
    return replace(
        model, scores=replace(scores, exits=np.int32([0, 1, 2]), leeways=np.float32([3, 2, 0]), **thrice)
    )


@functools.cache
def classifier(classes=CLASSES, images=39):
    return edgesift.load(tiny_model(classes, images))


@functools.cache
def stopping():
    """Speed auto stops wherever an exit is 90% sure."""
    model = tiny_model()
    stages = (*(replace(stage, stop=Threshold(0.9)) for stage in model.stages[:-1]), model.stages[-1])
    return edgesift.load(replace(model, stages=stages))


@functools.cache
def picture(fast="cat", medium=None, slow=None, kind="PNG"):
    """An image that gets these labels at the three speeds."""
    colour = tuple((0, 128, 255)[CLASSES.index(label or fast)] for label in (fast, medium, slow))
    return encoded(Image.new("RGB", (8, 8), colour), kind)


def grey(level):
    return encoded(Image.new("L", (8, 8), level))


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def dated(stamp, offset=None, image=None):
    """A JPEG with this EXIF time, by default of a cat."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({0x9003: stamp} | ({0x9011: offset} if offset else {}))
    return encoded(image or Image.new("RGB", (8, 8)), "JPEG", exif=exif)


def dark_noise(width, height):
    """A cat that JPEG cannot make small."""
    return Image.fromarray(np.random.default_rng(0).integers(0, 60, (height, width, 3), np.uint8))


def padded(size, seed=0):
    """A cat of `size` bytes, different for each seed. Decoders stop at a PNG's end."""
    return picture() + np.random.default_rng(seed).bytes(size - len(picture()))


def in_loop(test):
    """Run an async test on the kind of event loop that `serve` uses. A wait that never wakes fails it."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(asyncio.wait_for(test(*arguments, **keywords), 60))

    return run


@asynccontextmanager
async def connected(state, model=None, listen="localhost:0", **settings):
    async with (
        serving(model or classifier(), listen, state, **settings) as gateway,
        Client(gateway.url, gateway.token) as client,
    ):
        yield client


async def get(client, path):
    """The status and the JSON of a route that the client has no method for."""
    async with client._session.get(client._url / path) as response:
        return response.status, await response.json()


async def status_when(client, name, condition):
    while not condition(status := await client.subscription(name)):
        await asyncio.sleep(0.02)
    return status


async def drain(client, name):
    """Fetch and acknowledge all that is waiting, as {id: bytes}."""
    found = {}
    while frames := await client.frames(name):
        found |= {frame.id: await client.fetch(frame.id) for frame in frames}
        await client.acknowledge(name, [frame.id for frame in frames])
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


async def soon(condition):
    """`eventually`, for a condition that must be awaited. The test's own deadline ends it."""
    while not await condition():
        await asyncio.sleep(0.02)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def refuses(self, status, cause):
        error = self.json["error"]
        return self.status == status and cause in error and "\n" not in error


class Served:
    """An `edgesift serve` process, and plain HTTP calls to it that owe nothing to our own client."""

    def __init__(self, model_file, state, listen="localhost:0", *more):
        self.state = state
        self.process = subprocess.Popen(
            [*EDGESIFT, "serve", model_file, "--listen", listen, "--state", state, *more],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.process.stderr.read()
        self.url = line.split()[-1]
        self.listen = self.url.removeprefix("http://")
        self.address = URL(self.url).host, URL(self.url).port
        self.token = (state / "token").read_text().strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.__exit__(None, None, None)

    def metrics(self):
        families = text_string_to_metric_families(self.call("GET", "/metrics").body.decode())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    def call(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(*self.address, timeout=30)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"} | headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()
