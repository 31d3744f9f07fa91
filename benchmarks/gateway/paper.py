"""The experiment of Xu, Fang and Meng: one class wanted, over IPv6 and an uplink of 1 MB/s.

python -m benchmarks.gateway.paper MODEL.sift PHOTOS

PHOTOS has a folder for each class, such as CIFAR-10's test split. The gateway has a network namespace of its
own. Each class has a subscriber behind its own uplink, so all are measured in one pass. Time saved is against
sending every frame through one such link. It needs unshare, nsenter, ip and tc.
"""

import argparse
import asyncio
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.gateway.harness import collect, gateway, in_private_namespaces, photos_by_class, send, shell
from edgesift.cli.output import print_table, tell
from edgesift.model import load_model

RULES = {
    "top-1, fast": ({"speed": "fast"}, "1,057, 88.17%, 93.2%, 88.51%"),
    "top-1, medium": ({"speed": "medium"}, "1,006, 92.84%, 93.4%, 88.39%"),
    "top-1, slow": ({"speed": "slow"}, "1,000, 93%, 93.0%, 87.4%"),
    "recall 0.93": ({"recall": 0.93}, ""),
}
"""Each with the paper's frames sent, precision, recall (which follows from those two) and time saved."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--each", type=int, default=1000, help="frames of each class")
    parser.add_argument("--bytes", type=int, default=20_000, help="pad each frame to this size")
    parser.add_argument("--want", help="subscribe to this one class alone, as the paper does")
    options = parser.parse_args()
    in_private_namespaces()
    classes = load_model(options.model).classes
    labelled = [
        (path.read_bytes().ljust(options.bytes, b"\0"), name)
        for name, paths in photos_by_class(options.photos, classes).items()
        for path in paths[: options.each]
    ]
    labelled = [labelled[index] for index in np.random.default_rng(0).permutation(len(labelled))]
    classes = [options.want] if options.want else classes
    flags = "--listen", "[::]:8600", "--allow-plain-http"
    with gateway(options.model, *flags, before=["unshare", "--net"]) as server:
        camera, *uplinks = (link(server, number, is_shaped=number > 0) for number in range(len(classes) + 1))
        uvloop.run(experiment(camera, dict(zip(classes, uplinks, strict=True)), labelled))


def link(server, number, is_shaped):
    """The server as it is reached over a new veth pair."""
    there = f"nsenter --target {server.pids[0]} --net"
    shell(f"ip link add name near{number} type veth peer name far{number} netns {server.pids[0]}")
    for where, device, host in (there, f"far{number}", 1), ("", f"near{number}", 2):
        shell(f"{where} ip address add fd00:0:0:{number}::{host}/64 dev {device} nodad")
        shell(f"{where} ip link set {device} up")
    if is_shaped:
        shell(f"{there} tc qdisc add dev far{number} root tbf rate 8mbit burst 8kb latency 500ms")
    return replace(server, addresses=[(f"fd00:0:0:{number}::1", 8600)])


async def experiment(camera, uplinks, labelled):
    frames, names = zip(*labelled, strict=True)
    truth, classes = dict(labelled), list(uplinks)
    ((whole, _),) = await deliver(
        camera, [(uplinks[classes[0]], {"classes": sorted(set(names)), "speed": "fast"})], frames
    )
    tell(f"all {len(frames):,} frames took {whole:.1f} s, at {sum(map(len, frames)) / whole / 1e6:.2f} MB/s")
    rows = []
    for title, (terms, published) in RULES.items():
        results = await deliver(
            camera, [(uplinks[name], {"classes": [name], **terms}) for name in classes], frames
        )
        figures = []
        for name, (seconds, received) in zip(classes, results, strict=True):
            right = sum(truth[frame] == name for frame in received)
            figures.append(
                (len(received), right / max(1, len(received)), right / names.count(name), 1 - seconds / whole)
            )
        sent, *shares = np.mean(figures, axis=0)
        rows.append((title, f"{sent:,.0f}", *(f"{share:.2%}" for share in shares), published))
    print_table(("rule", "frames sent", "precision", "recall", "time saved", "the paper's"), rows)


async def deliver(camera, subscribers, frames):
    """For each uplink and rule, the seconds from the first frame sent to the end, and the frames it got."""
    senders, wires = await camera.connect(16), [await uplink.connect(4) for uplink, _ in subscribers]
    for number, (_, rule) in enumerate(subscribers):
        await senders[0].call(f"PUT /v1/subscriptions/s{number}", rule)
    started, sent = time.perf_counter(), {}
    sending = asyncio.create_task(
        send(senders, frames, lambda frame, reply: sent.update({json.loads(reply)["id"]: frame}))
    )

    async def receive(number):
        received = {}
        await collect(wires[number], f"s{number}", sending, received.__setitem__)
        assert all(data == sent[frame_id] for frame_id, data in received.items()), "a frame was altered"
        return time.perf_counter() - started, [sent[frame_id] for frame_id in received]

    results = await asyncio.gather(*map(receive, range(len(subscribers))))
    await sending
    (admin,) = await camera.connect()
    for number in range(len(subscribers)):
        await admin.call(f"DELETE /v1/subscriptions/s{number}")
    for wire in (admin, *senders, *(wire for each in wires for wire in each)):
        wire.writer.close()
    return results


if __name__ == "__main__":
    main()
