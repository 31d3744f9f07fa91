"""ReBNet's three networks at each level count, beside the same layers in int8 here and on the best peer.

python -m benchmarks.binary [--target NAME]
"""

import argparse

import edgesift
from benchmarks.networks import NETWORKS, alexnet, binary
from edgesift.exchange.baselines import baseline_workloads
from edgesift.model import costs
from edgesift.model.quantize import quantize
from edgesift.runtime.profiling.benchmark import race
from tests.graphs import random_pixels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target")
    target = parser.parse_args().target
    print("| network | form | kB of weights | µs | against the best peer |")
    for name, make in {"Arch-1": NETWORKS["Arch-1"], "Arch-2": NETWORKS["Arch-2"], "Arch-3": alexnet}.items():
        network = make()
        pixels = random_pixels(network, 4)
        models = {f"M = {levels}": quantize(binary(network, levels), pixels) for levels in (1, 2, 3)}
        models["int8"] = quantize(network, pixels)
        peers = baseline_workloads(network, pixels)
        times = race(
            {form: (edgesift.load(each, target).run, list(pixels)) for form, each in models.items()} | peers
        )
        best = min(peers, key=times.get)
        for form, model in models.items():
            size = costs.weight_bytes(model.ops) / 1000
            print(
                f"| {name} | {form} | {size:,.0f} | {times[form]:,.1f} | {times[best] / times[form]:.2f}× |"
            )
        print(f"| {name} | {best} | | {times[best]:,.1f} | |", flush=True)


if __name__ == "__main__":
    main()
