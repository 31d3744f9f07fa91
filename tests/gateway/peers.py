"""What the tests of sources and deliveries share: a stand-in for the gateway, certificates and waiting."""

import asyncio
import functools
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Delivery, Receipt
from edgesift.gateway.pipeline.inputs import LazyFrame, Origin
from edgesift.gateway.sources import make_source
from edgesift.gateway.sources.ingest import Ingest, keep_running
from edgesift.gateway.sources.settings import SourceSettings
from edgesift.gateway.store.outbox import PIECE_BYTES
from edgesift.images.decode.formats import format_of
from edgesift.preprocessing import Preprocessing

PASSWORD = "s3cret@/#?%41 é:+"


def free_port():
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as listener:
        return listener.getsockname()[1]


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)


class Certificate:
    """A self-signed certificate for one address."""

    def __init__(self, address):
        if not shutil.which("openssl"):
            pytest.skip("openssl is not installed")
        self._folder = tempfile.TemporaryDirectory()
        self.path, self.key = Path(self._folder.name, "cert.pem"), Path(self._folder.name, "key.pem")
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-addext", f"subjectAltName=IP:{address}", "-keyout", self.key, "-out", self.path]
        subprocess.run([*request.split(), *files], check=True, capture_output=True)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.path, self.key)
        return context


@functools.cache
def certificate(address="::1"):
    return Certificate(address)


@dataclass
class Taken:
    image: bytes
    origin: Origin
    at: float

    def __getattr__(self, name):
        return getattr(self.origin, name)


class Recorder:
    """An Ingest that keeps all that it is given, repeats included."""

    has_subscriptions = True
    preprocessings = (Preprocessing(16, 32),)
    offer = Ingest.offer

    def __init__(self, delay=0):
        self.frames, self.statuses, self.inputs = [], [], []
        self.refusals = self.bad = self.skips = 0
        self.delay, self.is_full = delay, False

    @property
    def images(self):
        return [frame.image for frame in self.frames]

    @property
    def connected(self):
        return bool(self.statuses) and self.statuses[-1][0]

    @property
    def problems(self):
        return "\n".join(problem for _, problem in self.statuses if problem)

    async def accept(self, image, origin):
        if isinstance(frame := image, LazyFrame):
            self.inputs.append(frame.inputs)
            image = await frame.jpeg()
            frame.release()
        assert origin.name is None or (origin.name.isprintable() and len(origin.name) <= 200)
        if self.is_full:
            self.refusals += 1
            raise UnavailableError("full")
        if not format_of(image):
            self.bad += 1
            raise GatewayError("not an image")
        self.frames.append(Taken(image, origin, time.time()))
        await asyncio.sleep(self.delay)
        return Receipt(id="a-1", label="cat", confidence=1, exit=0, forwarded_to=["all"])

    def skipped(self, count=1):
        self.skips += count

    def status(self, connected, problem=""):
        self.statuses.append((connected, problem))


def source_of(state=None, **table):
    return make_source(TypeAdapter(SourceSettings).validate_python({"name": "yard"} | table), state)


@asynccontextmanager
async def running(ingest=None, state=None, **table):
    """Run the source that a `[[sources]]` table describes."""
    ingest = ingest or Recorder()
    task = asyncio.create_task(keep_running(source_of(state, **table), ingest))
    try:
        yield ingest
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def delivery(**fields):
    moment = "2026-05-01T06:30:00Z"
    usual = {"id": "a-1", "label": "cat", "confidence": 0.5, "exit": 0, "source": "yard", "size": 1}
    return Delivery.model_validate(usual | {"received": moment, "captured": moment} | fields)


async def push(transport, frame, subscription, image):
    async def pieces():
        for start in range(0, len(image), PIECE_BYTES):
            yield image[start : start + PIECE_BYTES]

    await transport.send(frame.model_copy(update={"size": len(image)}), subscription, pieces())
