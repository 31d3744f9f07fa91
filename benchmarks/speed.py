"""int8 networks beside the peers, and the cost of a call.

python -m benchmarks.speed [--target NAME]
"""

import argparse
import statistics

import edgesift
from benchmarks.networks import NETWORKS
from edgesift.exchange.baselines import baseline_workloads
from edgesift.model import costs
from edgesift.model.quantize import quantize
from edgesift.runtime.profiling.benchmark import race
from tests.graphs import Graph, random_pixels


def int8(model):
    return quantize(model, random_pixels(model, 32))


def print_race(name, classifier, pixels, peers):
    """Print a table row of edgesift's time and the peers', and return the ratio to the best peer."""
    times = race({"edgesift": (classifier.run, list(pixels))} | peers, seconds=1.5)
    own, macs = times.pop("edgesift"), costs.macs(classifier.model, classifier.model.ops)
    others = " | ".join(f"{time:,.1f}" for time in times.values())
    ratio = min(times.values()) / own
    print(f"| {name} | {macs / 1e6:.1f} | {own:,.1f} | {others} | {ratio:.2f}× |", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target")
    target = parser.parse_args().target
    print("| network | million MACs | edgesift | ORT float | ORT int8 | OV float | OV int8 | ratio |")
    ratios = []
    for name, make in NETWORKS.items():
        model = int8(make())
        pixels = random_pixels(model, 8)
        ratios.append(
            print_race(name, edgesift.load(model, target), pixels, baseline_workloads(model, pixels))
        )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}×")

    graph = Graph((1, 1, 3))
    graph.dense(graph.normalised(), 2)
    trivial = edgesift.load(int8(graph.model()), target)
    pixels = random_pixels(trivial.model)
    calls = race(
        {"(H, W, C)": (trivial.run, list(pixels)), "(1, H, W, C)": (trivial.run, list(pixels[:, None]))}
    )
    for shape, time in calls.items():
        print(f"run on a trivial model, {shape}: {time:.2f} µs")


if __name__ == "__main__":
    main()
