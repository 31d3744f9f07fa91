"""Pruned LeNets beside their dense networks on the best peer, on one thread, at batches of 1 and 256.

python -m benchmarks.sparse MNIST MODEL...
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import edgesift
from benchmarks.networks import NETWORKS, lenet_300_100
from edgesift.exchange.baselines import baseline_workloads
from edgesift.images import open_data
from edgesift.model import costs
from edgesift.runtime import evaluate
from edgesift.runtime.profiling.benchmark import race

DENSE = {"lenet-300-100": lenet_300_100, "lenet-5": NETWORKS["LeNet-5"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    loaded = {path.stem: edgesift.load(path, threads=1) for path in arguments.models}
    images, _ = open_data(arguments.data).for_evaluation(next(iter(loaded.values())).model.preprocessing)
    print("| model | error | parameters | MACs | kB of weights | µs at batch 1 | µs an image at batch 256 |")
    for student, make in DENSE.items():
        own = {name: each for name, each in loaded.items() if each.model.notes["student"] == student}
        if not own:
            continue
        cells = {name: [] for name in (*own, "the best peer")}
        for batch, count in ((1, 16), (256, 256)):
            pixels = images.spread(count).pixels(slice(None))
            peers = baseline_workloads(make(), pixels, batch)
            inputs = next(iter(peers.values()))[1]
            workloads = {
                name: (each.run, list(pixels) if batch == 1 else [pixels]) for name, each in own.items()
            }
            times = race(workloads | peers | {"copy": (partial(np.copyto, inputs[0].copy()), inputs)})
            # A peer's user could write a batch straight into its buffer.
            best = min(peers, key=times.get)
            least = times[best] - (times["copy"] if batch > 1 else 0)
            for name in own:
                cells[name].append(f"{times[name] / batch:.2f} ({least / times[name]:.1f}×)")
            cells["the best peer"].append(f"{least / batch:.2f} ({best})")
        for name, classifier in own.items():
            model, error = classifier.model, 1 - evaluate(classifier, images).accuracy
            print(
                f"| {name} | {error:.2%} | {costs.parameters(model.ops):,} "
                f"| {costs.macs(model, model.ops):,} | {costs.weight_bytes(model.ops) / 1000:.1f} "
                f"| {' | '.join(cells[name])} |"
            )
        print(f"| dense {student} | | | | | {' | '.join(cells['the best peer'])} |")


if __name__ == "__main__":
    main()
