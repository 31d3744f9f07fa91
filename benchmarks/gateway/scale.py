"""Memory and rate as a backlog grows, with 100 subscriptions and 500 slow connections throughout.

python -m benchmarks.gateway.scale MODEL.sift PHOTOS

One subscription wants half of the classes and never collects. The others each want one class, with a quiet
time of a second. Each slow connection uploads a frame of 300 kB at 1 kB/s. Last come 30 uploads of 20 MB.
"""

import argparse
import asyncio
import itertools
import json
import time
from pathlib import Path

import uvloop

from benchmarks.gateway.harness import gateway, jpeg_frames, photos_by_class, send
from edgesift.cli.output import print_table
from edgesift.model import load_model

SUBSCRIPTIONS, SLOW_CONNECTIONS, STEPS = 100, 500, 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="with a folder for each class")
    parser.add_argument("--frames", type=int, default=200_000)
    parser.add_argument("--uploads", type=int, default=30)
    options = parser.parse_args()
    model = load_model(options.model)
    size = model.preprocessing.width, model.preprocessing.height
    frames = jpeg_frames(photos_by_class(options.photos, model.classes), size)
    with gateway(options.model) as server:
        uvloop.run(measure(server, model.classes, frames, options))


async def measure(server, classes, frames, options):
    senders = await server.connect(16)
    call, backlog = senders[0].call, "/v1/subscriptions/backlog"
    await call(f"PUT {backlog}", {"classes": classes[: (len(classes) + 1) // 2]})
    for number in range(1, SUBSCRIPTIONS):
        await call(
            f"PUT /v1/subscriptions/s{number}",
            {"classes": [classes[number % len(classes)]], "quiet_seconds": 1},
        )
    trickling = asyncio.create_task(
        trickle(await server.connect(SLOW_CONNECTIONS), frames[0].ljust(300_000, b"\0"))
    )
    rows, step = [], options.frames // STEPS
    for total in range(step, options.frames + 1, step):
        started, cpu = time.perf_counter(), server.cpu_seconds()
        await send(senders, itertools.islice(itertools.cycle(frames), step))
        sent, cpu = time.perf_counter(), server.cpu_seconds() - cpu
        await call(f"GET {backlog}/frames")
        page_ms, waiting = (
            1000 * (time.perf_counter() - sent),
            json.loads(await call(f"GET {backlog}"))["backlog"],
        )
        figures = total, waiting, step / (sent - started), 1e6 * cpu / step, page_ms, server.megabytes()
        rows.append([f"{figure:,.0f}" for figure in figures])
    print_table(("frames", "backlog", "a second", "CPU µs a frame", "ms to list 100", "memory MB"), rows, 0)
    photos = (frames[number].ljust(20_000_000, b"\0") for number in range(10))
    await send(
        await server.connect(options.uploads), itertools.islice(itertools.cycle(photos), options.uploads)
    )
    assert not trickling.done(), trickling.exception()
    print(f"at most {server.megabytes('VmHWM'):.0f} MB, with {options.uploads} uploads of 20 MB at once")


async def trickle(wires, frame):
    request = wires[0].head("POST /v1/frames?source=slow", len(frame)) + frame
    for start in itertools.cycle(range(0, len(request), 1000)):
        for wire in wires:
            assert not wire.reader.at_eof(), "the gateway closed a slow connection"
            wire.writer.write(request[start : start + 1000])
        await asyncio.sleep(1)


if __name__ == "__main__":
    main()
