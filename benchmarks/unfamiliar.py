"""How often familiar images are called unfamiliar, how often altered ones are, and what the check costs.

python -m benchmarks.unfamiliar MODEL.sift DATA

The check is fitted as `train` fits it, and then run on DATA's test split.
"""

import argparse
from pathlib import Path

import numpy as np

import edgesift
from edgesift.calibrate.familiarity import with_familiarity
from edgesift.cli.output import print_table
from edgesift.images import open_data
from edgesift.model import load_model
from edgesift.runtime.profiling.benchmark import race


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    model = load_model(options.model)
    splits = open_data(options.data).split(model.preprocessing)
    classifier = edgesift.load(with_familiarity(model, splits))
    pixels = splits.test.pixels(slice(None))
    grey = np.broadcast_to(pixels.mean(axis=-1, keepdims=True), pixels.shape).astype(np.uint8)
    rows = [
        (f"unfamiliar, {name}", f"{classifier.unfamiliar(images).mean():.2%}")
        for name, images in {"as they are": pixels, "in grey": grey, "nearly black": pixels // 20}.items()
    ]
    some = list(pixels[:: 1 + len(pixels) // 300])
    times = race({"run": (classifier.run, some), "check": (classifier.unfamiliar, some)}, seconds=3)
    rows += [(f"{name}, µs", f"{us:.1f}") for name, us in times.items()]
    print_table(("what", "result"), [*rows, ("more time", f"{times['check'] / times['run']:.1%}")])


if __name__ == "__main__":
    main()
