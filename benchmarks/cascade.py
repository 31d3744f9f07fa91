"""A cascade's accuracy and time, beside each member alone and ResNet-110 on the peers.

python -m benchmarks.cascade MODEL DATA
"""

import argparse
from pathlib import Path

import numpy as np

import edgesift
from benchmarks.networks import resnet
from benchmarks.speed import int8
from edgesift.exchange.baselines import baseline_workloads
from edgesift.images import open_data
from edgesift.model.cascade import with_only, without_calibration
from edgesift.runtime import evaluate
from edgesift.runtime.profiling.benchmark import race

IMAGES_TO_TIME = 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    cascade = edgesift.load(arguments.model)
    images, _ = open_data(arguments.data).for_evaluation(cascade.model.preprocessing)
    classifiers = {"auto": cascade} | {
        f"stage {index} alone": edgesift.load(with_only(without_calibration(cascade.model), [index]))
        for index in range(len(cascade.model.stages))
    }
    results = {name: evaluate(classifier, images) for name, classifier in classifiers.items()}
    # These stop at each stage as often as all images do, and come in a mixed order, as they would in use.
    typical = np.argsort(results["auto"].exits)[np.linspace(0, len(images) - 1, IMAGES_TO_TIME).astype(int)]
    pixels = images.pixels(np.random.default_rng(0).permutation(typical))
    workloads = {
        name: (each.run, list(pixels if each is cascade else pixels[:16]))
        for name, each in classifiers.items()
    }
    peers = baseline_workloads(int8(resnet(18)), pixels[:8])
    times = race(workloads | peers)
    print("| | accuracy | million MACs | µs | against auto |")
    for name, result in results.items():
        time = f"{times[name]:,.0f} | {times[name] / times['auto']:.2f}×"
        print(f"| {name} | {result.accuracy:.2%} | {result.mean_macs / 1e6:.1f} | {time} |")
    best = min(peers, key=times.get)
    print(f"| ResNet-110 on {best} | | 253.1 | {times[best]:,.0f} | {times[best] / times['auto']:.2f}× |")


if __name__ == "__main__":
    main()
