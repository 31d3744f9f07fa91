"""Frames a second against FastAPI with Pillow and ONNX Runtime, while a subscriber collects one class in ten.

python -m benchmarks.gateway.race MODEL.sift PHOTOS --sizes 640x480 1920x1080

PHOTOS has a folder for each class. The senders and the subscriber share the cores with the server. The
servers take turns, and each reports its median round.
"""

import argparse
import asyncio
import itertools
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.gateway.harness import collect, gateway, jpeg_frames, photos_by_class, send
from edgesift.cli.output import print_table, tell
from edgesift.images import preprocess
from edgesift.model import load_model

WARM_UP_SECONDS = 0.3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sizes", nargs="+", default=["640x480"], help="each as WIDTHxHEIGHT")
    parser.add_argument("--want", help="the class to forward; by default the model's last")
    parser.add_argument("--senders", type=int, default=16, help="connections, each with one frame in flight")
    parser.add_argument("--seconds", type=float, default=2, help="for each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without the peer")
    options = parser.parse_args()
    model = load_model(options.model)
    photos, wanted = photos_by_class(options.photos, model.classes), options.want or model.classes[-1]

    with ExitStack() as stack:
        servers = {}
        if not options.alone:
            from benchmarks.gateway import peer

            pixels = [
                preprocess(path, model.preprocessing) for paths in photos.values() for path in paths[:3]
            ]
            precision, network = peer.best_onnxruntime(model, np.stack(pixels))
            tell(f"the peer runs {precision}")
            for name, draft in ("FastAPI", False), ("FastAPI, draft decode", True):
                servers[name] = stack.enter_context(peer.serving(model, network, wanted, draft)), None
        ours = stack.enter_context(gateway(options.model))
        servers["edgesift, top-1"] = ours, {"classes": [wanted], "rule": "top1"}
        servers["edgesift, recall 0.95"] = ours, {"classes": [wanted]}
        rows = [row for size in options.sizes for row in race(servers, size, photos, options)]
    titles = "frames", "server", "a second", "ratio", "p50 ms", "p99 ms", "forwarded", "CPU µs a frame"
    print_table(titles, rows, text_columns=2)


def race(servers, size, photos, options):
    frames, rounds = jpeg_frames(photos, tuple(map(int, size.split("x")))), {name: [] for name in servers}
    for _ in range(options.rounds):
        for name, (server, rule) in servers.items():
            rounds[name].append(uvloop.run(measure(server, rule, frames, options)))
    medians = {name: sorted(results)[len(results) // 2] for name, results in rounds.items()}
    first_rate = next(iter(medians.values()))[0]
    title = f"{size}, {np.mean([len(frame) for frame in frames]) / 1000:.0f} kB"
    for name, (rate, p50, p99, share, cpu) in medians.items():
        ratio = f"{rate / first_rate:.2f}×"
        yield title, name, f"{rate:,.0f}", ratio, f"{p50:.1f}", f"{p99:.1f}", f"{share:.1%}", f"{cpu:,.0f}"


async def measure(server, rule, frames, options):
    senders, subscriber = await server.connect(options.senders), await server.connect(8)
    if rule:
        await subscriber[0].call("PUT /v1/subscriptions/bench", rule)
    for seconds in WARM_UP_SECONDS, options.seconds:
        started, cpu = time.perf_counter(), server.cpu_seconds()
        in_time = itertools.takewhile(
            lambda _, end=started + seconds: time.perf_counter() < end, itertools.cycle(frames)
        )
        sending = asyncio.create_task(send(senders, in_time))
        forwarded, replies = await collect(subscriber, "bench", sending), await sending
    elapsed, cpu, count = time.perf_counter() - started, server.cpu_seconds() - cpu, len(replies)
    for wire in senders + subscriber:
        wire.writer.close()
    return count / elapsed, *(1000 * np.percentile(replies, [50, 99])), forwarded / count, 1e6 * cpu / count


if __name__ == "__main__":
    main()
