"""The recall that default training and default subscriptions keep on a fixed camera's later frames.

python -m benchmarks.gateway.cameras DATA MODELS

DATA holds class folders under known/ and under later/. For each seed, `edgesift train` runs on known/ with no
other flag, unless the folder MODELS has its result already. Then later/ goes through a gateway, in the order
of its names. There is a subscription to each class with 20 frames in both parts, and one to all but `empty`.
With --night, only frames that are not dark are used, and the later ones are sent in grey.
"""

import argparse
import asyncio
import io
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.gateway.harness import collect, gateway
from edgesift.cli.output import print_table
from edgesift.images import image_files

FEWEST_FRAMES = 20
DARK = 50
EDGESIFT = sys.executable, "-m", "edgesift"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--night", action="store_true")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    known, later = (frames_in(options.data / part, options.night) for part in ("known", "later"))
    title = options.data.name + "-day" * options.night
    options.models.mkdir(exist_ok=True)
    models = [options.models / f"{title}-{seed}.sift" for seed in options.seeds]
    printed = [trained(known, model, seed) for model, seed in zip(models, options.seeds, strict=True)]
    if options.train_only:
        return

    counts = [Counter(path.parent.name for path in part) for part in (known, later)]
    rules = {
        name: {"classes": [name]} for name, count in (counts[0] & counts[1]).items() if count >= FEWEST_FRAMES
    }
    rules = dict(sorted(rules.items())) | (
        {"except-empty": {"except": ["empty"]}} if "empty" in rules else {}
    )
    frames = [in_grey(path) if options.night else path.read_bytes() for path in later]
    labels, runs = np.array([path.parent.name for path in later]), []
    for model, summary in zip(models, printed, strict=True):
        with gateway(model) as server:
            receipts, delivered, warned = asyncio.run(through(server, rules, frames))
        is_known = np.isin(labels, summary["classes"])
        accuracy = np.mean((labels == [each["label"] for each in receipts])[is_known])
        unfamiliar = np.mean([each["unfamiliar"] for each in receipts])
        low, high = summary["test_interval"]
        print(
            f"{model.name}: printed {summary['speeds']['auto']['test']:.1%} ({low:.1%} to {high:.1%}), later "
            f"{accuracy:.1%} on the classes that it knows, {unfamiliar:.1%} "
            f"unfamiliar, " + (f"a warning after {warned} frames" if warned else "no warning")
        )
        wanted = [labels != "empty" if "except" in rule else labels == name for name, rule in rules.items()]
        runs.append(
            [(sent[own].mean(), sent[~own].mean()) for sent, own in zip(delivered, wanted, strict=True)]
        )
    runs = np.array(runs)
    least = runs[np.arange(len(runs)), runs[..., 0].argmin(axis=1)]
    rows = [*zip(rules, runs.transpose(1, 0, 2), strict=True), ("mean", runs.mean(axis=1)), ("least", least)]
    print_table(
        ("subscription", "recall", "others forwarded", "recall by seed"),
        [
            (
                name,
                *(f"{share:.1%}" for share in np.median(each, axis=0)),
                " ".join(f"{r:.1%}" for r in each[:, 0]),
            )
            for name, each in rows
        ],
    )


def frames_in(folder, only_day):
    paths = sorted(image_files([folder]), key=lambda path: path.name)
    return [path for path in paths if not only_day or np.mean(Image.open(path).convert("L")) > DARK]


def in_grey(path):
    file = io.BytesIO()
    Image.open(path).convert("L").save(file, "JPEG", quality=90)
    return file.getvalue()


def trained(frames, model, seed):
    """What `train` printed. It gets links to the frames, in class folders and under their own names."""
    summary = model.with_suffix(".json")
    if not summary.exists():
        with tempfile.TemporaryDirectory() as folder:
            for path in frames:
                Path(folder, path.parent.name).mkdir(exist_ok=True)
                Path(folder, path.parent.name, path.name).symlink_to(path.resolve())
            command = [*EDGESIFT, "train", folder, "-o", model, "--seed", str(seed), "--json"]
            summary.write_bytes(subprocess.check_output(command))
    return json.loads(summary.read_bytes())


async def through(server, rules, frames):
    """The receipts, which frames each subscriber collected, and after how many the gateway first warned."""
    (wire,) = await server.connect()
    for name, rule in rules.items():
        await wire.call(f"PUT /v1/subscriptions/{name}", rule)
    receipts, warned, delivered = [], None, []
    for frame in frames:
        receipts.append(json.loads(await wire.call("POST /v1/frames?source=camera", frame)))
        if not warned and b'source_unfamiliar{source="camera"} 1' in await wire.call("GET /metrics"):
            warned = len(receipts)
    sent = asyncio.Future()
    sent.set_result(None)
    for name in rules:
        received = {}
        await collect([wire], name, sent, received.__setitem__)
        delivered.append(
            np.array(
                [received.get(each["id"]) == frame for each, frame in zip(receipts, frames, strict=True)]
            )
        )
    return receipts, delivered, warned


if __name__ == "__main__":
    main()
