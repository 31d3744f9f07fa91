"""Frames a second and reply times through a real `edgesift serve`, while a subscriber collects its frames.

python -m benchmarks.gateway MODEL.sift PHOTOS --size 640x480

The senders write prepared requests to plain sockets, so that they take little of the machine.
"""

import argparse
import asyncio
import io
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
from PIL import Image
from yarl import URL

from edgesift.gateway import Client
from edgesift.images import image_files
from edgesift.model import load_model

DISTINCT_FRAMES = 200
WARM_UP_SECONDS = 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of images, which are scaled and sent as JPEG")
    parser.add_argument("--size", default="640x480", help="WIDTHxHEIGHT")
    parser.add_argument("--want", help="classes to forward, as A,B; by default the model's first")
    parser.add_argument("--speed", default="slow", choices=["fast", "medium", "slow"])
    parser.add_argument("--senders", type=int, default=16, help="connections, each with one frame in flight")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--state-in", type=Path, default=Path(), help="a folder on the disk to measure")
    options = parser.parse_args()

    frames = make_frames(options.photos, tuple(map(int, options.size.split("x"))))
    wanted = options.want.split(",") if options.want else load_model(options.model).classes[:1]
    edgesift = Path(sys.executable).with_name("edgesift")
    # Not the temporary folder, which is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=options.state_in) as state:
        command = [edgesift, "serve", options.model, "--listen", "localhost:0", "--state", state]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().removeprefix("listening on ").strip() or sys.exit(2)
                token = Path(state, "token").read_text().strip()
                result = asyncio.run(measure(url, token, frames, wanted, options))
            finally:
                server.terminate()
    print(json.dumps({"size": options.size, "frame_bytes": sum(map(len, frames)) // len(frames), **result}))


def make_frames(folder: Path, size: tuple[int, int]) -> list[bytes]:
    paths = list(image_files([folder]))
    frames = []
    for index in np.random.default_rng(0).permutation(len(paths))[:DISTINCT_FRAMES]:
        file = io.BytesIO()
        with Image.open(paths[index]) as image:
            image.convert("RGB").resize(size).save(file, "JPEG", quality=85)
        frames.append(file.getvalue())
    return frames


async def measure(url, token, frames, wanted, options) -> dict[str, float]:
    head = f"POST /v1/frames?source=bench HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {token}\r\n"
    requests = itertools.cycle(
        [f"{head}Content-Length: {len(frame)}\r\n\r\n".encode() + frame for frame in frames]
    )

    async def load(seconds: float) -> list[float]:
        end = time.perf_counter() + seconds
        senders = (send_until(end, URL(url), requests) for _ in range(options.senders))
        return list(itertools.chain(*await asyncio.gather(*senders)))

    async with Client(url, token) as client, asyncio.TaskGroup() as tasks:
        await client.subscribe("bench", wanted, options.speed)
        collecting = tasks.create_task(collect(client))
        await load(WARM_UP_SECONDS)
        before, started = read_metrics(url, token), time.perf_counter()
        times = await load(options.seconds)
        elapsed, after = time.perf_counter() - started, read_metrics(url, token)
        collecting.cancel()

    def per_frame(metric: str) -> float:
        return (after.get(metric, np.nan) - before.get(metric, np.nan)) / len(times)

    p50, p99 = 1000 * np.percentile(times, [50, 99])
    return {
        "frames_per_second": round(len(times) / elapsed, 1),
        "p50_ms": round(p50, 2),
        "p99_ms": round(p99, 2),
        "share_forwarded": round(per_frame("edgesift_frames_forwarded_total"), 3),
        "server_cpu_us_per_frame": round(1e6 * per_frame("process_cpu_seconds_total"), 1),
        "server_memory_mb": round(after.get("process_resident_memory_bytes", np.nan) / 1e6, 1),
    }


async def send_until(end, url, requests) -> list[float]:
    reader, writer = await asyncio.open_connection(url.host, url.port)
    times = []
    while (started := time.perf_counter()) < end:
        writer.write(next(requests))
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 202"):
            raise RuntimeError(f"a frame was refused: {body.decode()}")
        times.append(time.perf_counter() - started)
    writer.close()
    return times


async def collect(client: Client) -> None:
    while True:
        ids = [frame.id for frame in await client.frames("bench", wait=10)]
        await asyncio.gather(*map(client.fetch, ids))
        await client.acknowledge("bench", ids)


def read_metrics(url: str, token: str) -> dict[str, float]:
    request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return {
            name: float(value) for name, value in re.findall(r"(?m)^(\w+) (.+)$", response.read().decode())
        }


if __name__ == "__main__":
    main()
