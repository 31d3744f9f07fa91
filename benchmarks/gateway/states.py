"""A day's replay of a state, with some single frames wrong: is each real change sent once, and no false one?

python -m benchmarks.gateway.states MODEL.sift PHOTOS [--broker mqtt://localhost]

PHOTOS has a folder for each class. The state moves between the model's first two classes, and lasts from ten
frames to an hour. A wrong frame is a photo of the other one, which is the worst case. Only photos that the
model names rightly are used, so that the share of wrong frames is the one asked for.
"""

import argparse
import asyncio
import itertools
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import uvloop

import edgesift
from benchmarks.gateway.harness import gateway, jpeg_frames, photos_by_class
from edgesift.cli.output import print_table
from edgesift.gateway.net.mqtt import connect
from edgesift.gateway.net.remote import BrokerEndpoint

DAY_SECONDS = 86_400
SHORTEST_FRAMES, LONGEST_SECONDS = 10, 3600


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--broker", help="also count what arrives on this broker's state topic")
    parser.add_argument("--fps", type=float, default=1)
    parser.add_argument("--wrong", type=float, default=0.01, help="the share of wrong frames")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    classifier = edgesift.load(options.model)
    names = classifier.classes[:2]
    photos = [rightly_named(classifier, name, options.photos) for name in names]
    truth, shown = a_day(options)
    with gateway(options.model) as server:
        pulled, published = uvloop.run(replay(server, photos, shown, options))
    real = np.flatnonzero(np.diff(truth, prepend=-1))
    rows = [("pulled", *judged(pulled, real, [names[each] for each in truth[real]]))]
    if options.broker:
        is_same = published == [state for _, state in pulled]
        rows.append(("over MQTT", len(published), *(rows[0][2:] if is_same else ["differs"] * 3)))
    print(f"{len(truth):,} frames, {np.count_nonzero(truth != shown):,} wrong, {len(real)} real changes")
    titles = "", "sent", "real ones missed", "false or repeated", "frames late, at most"
    print_table(titles, [tuple(map(str, row)) for row in rows])


def rightly_named(classifier, name, folder):
    frames = jpeg_frames(photos_by_class(folder, [name]), (64, 48), 20)
    seen = map(classifier.predict, frames)
    return [
        frame for frame, each in zip(frames, seen, strict=True) if each.label == name and not each.unfamiliar
    ]


def a_day(options):
    chance, count = np.random.default_rng(options.seed), round(DAY_SECONDS * options.fps)
    lengths = np.exp(
        chance.uniform(
            np.log(SHORTEST_FRAMES), np.log(LONGEST_SECONDS * options.fps), count // SHORTEST_FRAMES
        )
    )
    truth = np.searchsorted(lengths.round().cumsum(), np.arange(count), "right") % 2
    return truth, truth ^ (chance.random(count) < options.wrong)


async def replay(server, photos, shown, options):
    """Each change that was pulled, with the number of its frame, and each that was published."""
    (wire,), published, turns = await server.connect(), [], [itertools.cycle(each) for each in photos]
    await wire.call("PUT /v1/subscriptions/pulled", {"state": True})
    if options.broker:
        listener = await connect(
            BrokerEndpoint(url=options.broker), on_message=lambda *given: note(published, *given)
        )
        await listener.subscribe("edgesift/replay/+/state")
        deliver = {"kind": "mqtt", "url": options.broker, "discovery_prefix": ""}
        await wire.call("PUT /v1/subscriptions/replay", {"state": True, "deliver": deliver})
    numbers = {}
    for number, state in enumerate(shown):
        reply = json.loads(
            await wire.call(f"POST /v1/frames?captured={number / options.fps}", next(turns[state]))
        )
        numbers[reply["id"]] = number
    frames = json.loads(await wire.call("GET /v1/subscriptions/pulled/frames?limit=10000"))["frames"]
    if options.broker:
        with closing(listener):
            while json.loads(await wire.call("GET /v1/subscriptions/replay"))["backlog"]:
                await asyncio.sleep(0.1)
            # The broker sends what it has queued before it answers.
            await listener.subscribe("edgesift/replay/+/state")
    return [(numbers[frame["id"]], frame["state"]) for frame in frames], published


def note(published, connection, message):
    published.append(message.payload.decode())
    connection.acknowledge(message)


def judged(sent, real, states):
    """A change is rightly sent by the first message that names it while it lasts."""
    delays = {}
    for number, state in sent:
        if state == states[change := np.searchsorted(real, number, "right") - 1]:
            delays.setdefault(change, number - real[change])
    return len(sent), len(real) - len(delays), len(sent) - len(delays), max(delays.values())


if __name__ == "__main__":
    main()
