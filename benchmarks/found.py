"""A model that `search` saved, at speed auto on test images, beside a usual network on the best peer.

python -m benchmarks.found MODEL DATA ResNet-20|ResNet-18
"""

import argparse
from functools import partial
from pathlib import Path

import edgesift
from benchmarks.networks import NETWORKS
from benchmarks.untuned import from_timm
from edgesift.cli.unseen import unseen_images
from edgesift.exchange.baselines import baseline_workloads
from edgesift.runtime import evaluate
from edgesift.runtime.profiling.benchmark import race
from tests.graphs import random_pixels

USUAL = {"ResNet-20": NETWORKS["ResNet-20"], "ResNet-18": partial(from_timm, "resnet18", 128, 128)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("usual", choices=USUAL)
    arguments = parser.parse_args()
    classifier, usual = edgesift.load(arguments.model), USUAL[arguments.usual]()
    images = unseen_images(classifier.model, arguments.data).images
    answers = evaluate(classifier, images)
    own = {"edgesift": (classifier.run, list(images.pixels(answers.typical(400))))}
    times = race(own | baseline_workloads(usual, random_pixels(usual, 8)))
    time, best = times.pop("edgesift"), min(times, key=times.get)
    print(f"{answers.accuracy:.2%} of {len(images):,} images in {time:.1f} µs")
    print(f"{arguments.usual} on {best}: {times[best]:.0f} µs, {times[best] / time:.1f}×")


if __name__ == "__main__":
    main()
