"""How well a device's profile predicts the times of models that it never saw.

python -m benchmarks.profiles MODEL... [--target NAME]

A slower target stands in for another device.
"""

import argparse
from pathlib import Path

import edgesift
from edgesift.calibrate.cost_model import CostModel
from edgesift.runtime import latency_us
from edgesift.runtime.profiling.latency_model import Device
from edgesift.runtime.profiling.synthetic import synthetic_models
from tests.graphs import random_pixels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--target")
    arguments = parser.parse_args()
    device = Device.measure(synthetic_models(), arguments.target)
    print(f"| model on {device.target} | predicted | measured | error |")
    for path in arguments.models:
        classifier = edgesift.load(path, arguments.target)
        model = classifier.model
        predicted = CostModel(device.time_layers(model), 0, "µs").alone(model)[-1]
        measured = latency_us(classifier, random_pixels(model), "slow", seconds=0.4)
        print(f"| {path.stem} | {predicted:,.1f} | {measured:,.1f} | {predicted / measured - 1:+.0%} |")


if __name__ == "__main__":
    main()
