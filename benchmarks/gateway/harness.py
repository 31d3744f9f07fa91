"""A real `edgesift serve`, frames for it, and senders and subscribers that take little of the machine."""

import asyncio
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from yarl import URL

from edgesift.images import image_files


@dataclass
class Server:
    addresses: list[tuple[str, int]]
    token: str
    pids: list[int]

    async def connect(self, count=1):
        """Spread evenly over its addresses."""
        addresses = (self.addresses[number % len(self.addresses)] for number in range(count))
        return [
            Wire(*await asyncio.open_connection(*address, limit=2**20), self.token) for address in addresses
        ]

    def cpu_seconds(self):
        fields = (Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split() for pid in self.pids)
        return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, kind="VmRSS"):
        return (
            int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{self.pids[0]}/status").read_text())[1]) * 1024e-6
        )


class Wire:
    """One connection, with the least of HTTP that these servers need."""

    def __init__(self, reader, writer, token):
        self.reader, self.writer, self._token = reader, writer, token

    def head(self, request, size):
        lines = f"{request} HTTP/1.1", "Host: gateway", f"Authorization: Bearer {self._token}"
        return ("\r\n".join(lines) + f"\r\nContent-Length: {size}\r\n\r\n").encode()

    async def call(self, request, body=b""):
        """The reply's body, for a request such as "GET /healthz"."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.writer.writelines((self.head(request, len(body)), body))
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"ength: (\d+)", head)
        reply = await self.reader.readexactly(int(length[1]) if length else 0)
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{request} was refused: {reply.decode()}")
        return reply


def state_folder():
    """Here, not in the temporary folder, which is often in memory, where a sync costs nothing."""
    return tempfile.TemporaryDirectory(prefix="benchmark-", dir=Path())


@contextmanager
def gateway(model, *flags, before=()):
    with state_folder() as state:
        serve = [Path(sys.executable).with_name("edgesift"), "serve", model, "--state", state]
        command = [*before, *serve, "--listen", "localhost:0", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = URL((process.stdout.readline() or sys.exit(process.stderr.read())).split()[-1])
                yield Server([(url.host, url.port)], Path(state, "token").read_text().strip(), [process.pid])
            finally:
                process.terminate()
                process.communicate()


def in_private_namespaces():
    """Start this benchmark again as root of a network and mounts of its own, which vanish with it."""
    if "EDGESIFT_BENCHMARK_INSIDE" not in os.environ:
        inside = os.environ | {"EDGESIFT_BENCHMARK_INSIDE": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        command = ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, inside)
    shell("ip link set lo up")


def shell(command):
    subprocess.run(command.split(), check=True)


def photos_by_class(folder, classes):
    return {name: list(image_files([folder / name])) for name in classes}


def jpeg_frames(photos, size, count=200):
    """Photos scaled to fit, at quality 85, an equal number of each class, in a fixed random order."""
    frames = []
    for paths in photos.values():
        for number in range(count // len(photos)):
            file = io.BytesIO()
            with Image.open(paths[number % len(paths)]) as image:
                image.convert("RGB").resize(size).save(file, "JPEG", quality=85)
            frames.append(file.getvalue())
    return [frames[index] for index in np.random.default_rng(0).permutation(len(frames))]


async def send(wires, frames, on_reply=lambda frame, reply: None):
    """Send until `frames` ends, one in flight on each wire. Returns each reply's seconds."""
    frames, seconds = iter(frames), []

    async def in_turn(wire):
        for frame in frames:
            started = time.perf_counter()
            reply = await wire.call("POST /v1/frames?source=camera", frame)
            seconds.append(time.perf_counter() - started)
            on_reply(frame, reply)

    await asyncio.gather(*map(in_turn, wires))
    return seconds


async def collect(wires, name, sending, on_frame=lambda frame_id, data: None):
    """Fetch and acknowledge until the task `sending` has ended and nothing waits. Returns the count."""
    count, path = 0, f"/v1/subscriptions/{name}"

    async def in_turn(wire, unfetched):
        for frame_id in unfetched:
            on_frame(frame_id, await wire.call(f"GET /v1/frames/{frame_id}"))

    while True:
        is_last = sending.done()
        ids = [frame["id"] for frame in json.loads(await wires[0].call(f"GET {path}/frames"))["frames"]]
        if ids:
            unfetched = iter(ids)
            await asyncio.gather(*(in_turn(wire, unfetched) for wire in wires))
            await wires[0].call(f"POST {path}/ack", {"ids": ids})
            count += len(ids)
        elif is_last:
            return count
        if len(ids) < 100:
            await asyncio.wait([sending], timeout=0.05)
