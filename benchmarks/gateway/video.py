"""What 1080p cameras cost through a real RTSP server, and whether short visits are found.

python -m benchmarks.gateway.video cost|visits|many MODEL FOLDER FOOTAGE CLIP [CLIP ...]

A CLIP is SCENE-CODEC-RATE, such as day-h264-vbr or night-h265-cbr; clips.py has the scenes. It is made from
the video FOOTAGE, and kept in FOLDER. `mediamtx` and `ffmpeg` must be on the PATH.

cost    CPU time of a gateway and its capture process, at 1 and at 5 frames a second, on the still part of
        each clip, or all of a busy one. The peer runs beside it on the same stream: one FFmpeg process that
        decodes and scales, feeding the model's network on the quickest other runtime.
visits  The frames that a camera source hands over in each visit, when no frame is wanted, which keeps it
        least alert. Decoding everything would give one in each turn.
many    Skipped turns and memory of one gateway with 16 cameras, which have a visit for a tenth of the time.
        Each also has a frame forwarded every 20 s.
"""

import argparse
import asyncio
import json
import subprocess
import tempfile
import threading
import time
from bisect import bisect_right
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

import edgesift
from benchmarks.gateway.clips import GROUP, RATE, STILL, VISITS, clip
from benchmarks.gateway.harness import gateway
from benchmarks.gateway.rtsp import Camera, rtsp_server
from edgesift.cli.output import print_table
from edgesift.gateway.sources.camera.source import CameraSource
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.runtime.profiling.benchmark import race

RATES = 1, 5
WARM_SECONDS, SECONDS = 16, 24


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["cost", "visits", "many"])
    for name in "model", "folder", "footage":
        parser.add_argument(name, type=Path)
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--cameras", type=int, default=16)
    options = parser.parse_args()
    clips = {name: clip(options.folder, options.footage, *name.split("-")) for name in options.clips}
    with rtsp_server() as server:
        {"cost": cost, "visits": visits, "many": many}[options.what](server, clips, options)


def cost(server, clips, options):
    model, rows = edgesift.load(options.model).model, []
    network = quickest_peer(model)
    for name, path in clips.items():
        is_still = not name.startswith("busy")
        with ExitStack() as stack:
            camera = stack.enter_context(Camera(server, path, STILL if is_still else [1, 2]))
            # Otherwise a short loop of unwanted movement would come to count as usual, and cost less.
            ours = [stack.enter_context(serving(options.model, [camera.url], fps, is_still)) for fps in RATES]
            peers = [
                stack.enter_context(peer(network, model.preprocessing, camera.url, fps)) for fps in RATES
            ]
            used = per_second(lambda: [each() for each in ours + peers])  # noqa: B023
        for fps, own, other in zip(RATES, used[: len(RATES)], used[len(RATES) :], strict=True):
            times = (f"{1000 * each[0]:.0f}" for each in (own, other))
            rows.append(
                (name, str(fps), *times, f"{own[0] / other[0]:.2f}", f"{own[1]:.1f}", f"{other[1]:.1f}")
            )
    print_table(("clip", "fps", "edgesift ms/s", "peer ms/s", "ratio", "frames/s", "the peer's"), rows)


def many(server, clips, options):
    rows, loop = [], [*STILL, *range(VISITS[0].group, VISITS[1].group + 1)]
    for name, path in clips.items():
        for fps in RATES:
            with ExitStack() as stack:
                # Four streams, each at another place in its loop and between its keyframes.
                urls = []
                for shift in 0, 2, 5, 7:
                    urls.append(stack.enter_context(Camera(server, path, loop[shift:] + loop[:shift])).url)
                    time.sleep(GROUP / RATE / 4)
                urls = (urls * options.cameras)[: options.cameras]
                usage = stack.enter_context(serving(options.model, urls, fps, forwards=True))
                seconds, frames, skipped = per_second(usage)
                memory = [each.memory_full_info() for each in usage.processes()]
            sizes = (f"{sum(getattr(each, kind) for each in memory) / 1e6:.0f}" for kind in ("pss", "rss"))
            rows.append(
                (name, str(fps), f"{seconds:.2f}", f"{frames:.1f}", f"{skipped * SECONDS:.0f}", *sizes)
            )
    print_table(("clip", "fps", "cores", "frames/s", "turns skipped", "MB (PSS)", "MB (summed RSS)"), rows)


def per_second(counters):
    time.sleep(WARM_SECONDS)
    before = np.array(counters())
    time.sleep(SECONDS)
    return (np.array(counters()) - before) / SECONDS


class Usage:
    """A gateway's CPU seconds, frames classified and turns skipped."""

    def __init__(self, server):
        self._server = server

    def processes(self):
        main = psutil.Process(self._server.pids[0])
        return [main, *main.children()]

    def __call__(self):
        sources = asyncio.run(self._status())["sources"]
        assert not any(each["problem"] or each["bad"] for each in sources), sources
        counts = (sum(each[key] for each in sources) for key in ("frames", "skipped"))
        return sum(sum(each.cpu_times()[:2]) for each in self.processes()), *counts

    async def _status(self):
        (wire,) = await self._server.connect()
        status = json.loads(await wire.call("GET /v1/status"))
        wire.writer.close()
        return status


@contextmanager
def serving(model, urls, fps, skip_still=True, forwards=False):
    """A subscription runs the whole network. Its class, the model's first, must be one that never shows."""
    classes = list(edgesift.load(model).model.classes)
    tables = [
        f'[[sources]]\nname = "{number}"\nkind = "camera"\nurl = "{url}"\nfps = {fps}'
        f"\nskip_still = {json.dumps(skip_still)}"
        for number, url in enumerate(urls)
    ]
    tables.append(f'[subscriptions.rare]\nclasses = {classes[:1]}\nrule = "top1"\nspeed = "slow"')
    if forwards:
        tables.append(f'[subscriptions.any]\nclasses = {classes}\nrule = "top1"\nquiet_seconds = 20')
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        print(*tables, sep="\n", file=config, flush=True)
        with gateway(model, "--config", config.name, before=["setsid"]) as server:
            yield Usage(server)


def quickest_peer(model):
    from edgesift.exchange.baselines import baseline_workloads

    pixels = np.random.default_rng(0).integers(0, 256, (2, *model.preprocessing.shape), np.uint8)
    workloads = baseline_workloads(model, pixels)
    times = race(workloads, 0.2, time.process_time)
    best = min(times, key=times.get)
    print(f"The peer's network runs on {best}, in {times[best] / 1000:.1f} ms.")
    lock, (network, inputs) = threading.Lock(), workloads[best]

    def run():
        """On an input that is ready, so the peer is not charged for normalising."""
        with lock:
            network(inputs[0])

    return run


@contextmanager
def peer(network, settings, url, fps):
    scale = f"fps={fps},scale={settings.width}:{settings.height}:flags=area"
    command = (
        f"ffmpeg -v error -nostdin -threads 1 -filter_threads 1 -rtsp_transport tcp -i {url} -vf {scale}"
    )
    counts = [0.0, 0]

    def classify():
        while process.stdout.read(settings.width * settings.height * 3):
            network()
            counts[:] = time.thread_time(), counts[1] + 1

    output = "-threads 1 -pix_fmt rgb24 -f rawvideo -"
    # In a session of its own, as a capture process is, since Linux shares the CPU out by session.
    arguments = f"{command} {output}".split()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, start_new_session=True) as process:
        (thread := threading.Thread(target=classify)).start()
        try:
            yield lambda: (sum(psutil.Process(process.pid).cpu_times()[:2]) + counts[0], counts[1], 0)
        finally:
            process.kill()
            thread.join()


class Nobody:
    """In the gateway's place. It notes when each frame was captured and when it came, and wants none."""

    def __init__(self, settings):
        self.preprocessings, self.frames, self.skips = (settings,), [], 0

    async def accept(self, frame, origin):
        self.frames.append((origin.captured, time.time()))
        frame.release()

    def skipped(self, count=1):
        self.skips += count

    def status(self, connected, problem=""):
        pass


def visits(server, clips, options):
    settings, rows = edgesift.load(options.model).model.preprocessing, []
    for name, path in clips.items():
        with Camera(server, path, range(VISITS[-1].group + 2)) as camera:
            takers = asyncio.run(watched(camera, settings))
        for fps, taker in zip(RATES, takers, strict=True):
            # FFmpeg holds each packet until the next begins.
            frames = [(bisect_right(camera.sent, captured) - 2, came) for captured, came in taker.frames]
            found, missed, delays = 0, [], []
            for visit in VISITS:
                first = visit.group * GROUP + visit.start
                if came := [came for number, came in frames if first <= number <= first + RATE]:
                    found += min(len(came), fps)
                    delays.append(min(came) - camera.sent[first])
                else:
                    missed.append(f"{visit.height} px")
            outcome = f"{len(delays)} of {len(VISITS)}", f"{found} of {fps * len(VISITS)}"
            rows.append((name, str(fps), *outcome, f"{max(delays):.2f}", str(taker.skips), ", ".join(missed)))
    print_table(("clip", "fps", "visits", "their turns", "latest first frame, s", "skipped", "missed"), rows)


async def watched(camera, settings):
    takers = [Nobody(settings) for _ in RATES]
    sources = [CameraSource(CameraSettings(name="camera", url=camera.url, fps=fps)) for fps in RATES]
    tasks = [asyncio.create_task(source.run(taker)) for source, taker in zip(sources, takers, strict=True)]
    ended, _ = await asyncio.wait(tasks, timeout=(VISITS[-1].group + 2) * GROUP / RATE)
    for task in ended:
        task.result()
    return takers


if __name__ == "__main__":
    main()
