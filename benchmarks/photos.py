"""A photo model beside other networks on the peers, and from JPEG bytes to a label beside a full decode.

python -m benchmarks.photos MODEL DATA [NETWORK.onnx ...]
"""

import argparse
import io
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import edgesift
from edgesift.exchange.baselines import baseline_workloads, peers
from edgesift.images import image_files, open_data
from edgesift.model import SPEEDS
from edgesift.runtime import evaluate
from edgesift.runtime.profiling.benchmark import race


def frames(photos, size, detailed):
    """JPEGs of one photo scaled to fit, or many at their own scale, which gives more detail to decode."""
    random = np.random.default_rng(0)
    for _ in range(8):
        frame, content = Image.open(photos[random.integers(len(photos))]).resize(size), io.BytesIO()
        for corner in product(range(0, size[0], 400), range(0, size[1], 400)) if detailed else ():
            frame.paste(Image.open(photos[random.integers(len(photos))]), corner)
        frame.save(content, "JPEG", quality=85)
        yield content.getvalue()


def by_hand(peer, settings, content):
    """Pillow's full decode and resize, the usual normalisation, then the peer."""
    image = (
        Image.open(io.BytesIO(content))
        .convert("RGB")
        .resize((settings.width, settings.height), Image.BILINEAR)
    )
    return peer((np.asarray(image).transpose(2, 0, 1) - np.float32(115)) / np.float32(58)).argmax()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("networks", type=Path, nargs="*")
    arguments = parser.parse_args()
    classifier = edgesift.load(arguments.model)
    settings = classifier.model.preprocessing
    test, _ = open_data(arguments.data).for_evaluation(settings)
    pixels = test.pixels(slice(None))

    own_network = baseline_workloads(classifier.model, pixels[:16])
    workloads = {
        speed: (partial(classifier.run, speed=speed), list(pixels)) for speed in SPEEDS
    } | own_network
    for path in arguments.networks:
        network = onnx.load(path)
        shape = [axis.dim_value for axis in network.graph.input[0].type.tensor_type.shape.dim[1:]]
        inputs = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
        workloads |= {
            f"{path.stem} on {name}": (peer, list(inputs)) for name, peer in peers(network, inputs).items()
        }
    times = race(workloads)
    for name, time in times.items():
        accuracy = f", {evaluate(classifier, test, name).accuracy:.1%}" if name in SPEEDS else ""
        print(f"{name}: {time:,.0f} µs{accuracy}")

    best = min(own_network, key=times.get)
    photos = list(image_files([arguments.data]))
    for size, detailed in product(((640, 480), (1920, 1080)), (False, True)):
        contents = list(frames(photos, size, detailed))
        calls = {speed: partial(classifier.predict, speed=speed) for speed in ("auto", "slow")}
        calls["peer"] = partial(by_hand, own_network[best][0], settings)
        times = race({name: (call, contents) for name, call in calls.items()}, seconds=1)
        peer = times.pop("peer")
        own = ", ".join(f"{speed} {time:,.0f} µs ({peer / time:.2f}×)" for speed, time in times.items())
        kilobytes = np.mean([len(content) for content in contents]) / 1000
        print(f"{size[0]}×{size[1]}, {kilobytes:.0f} kB: {own}; Pillow and {best} {peer:,.0f} µs")


if __name__ == "__main__":
    main()
