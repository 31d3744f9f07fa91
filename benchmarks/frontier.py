"""Accuracy against time for some saved models, timed in turns.

python -m benchmarks.frontier DATA MODEL... [--plot FILE.svg]
"""

import argparse
from pathlib import Path

import edgesift
from edgesift.images import open_data
from edgesift.model import costs
from edgesift.model.cascade import networks, without_calibration
from edgesift.runtime import evaluate
from edgesift.runtime.profiling.benchmark import race

IMAGES_TO_TIME = 500


def kind_of(model):
    binary = any(map(model.input_levels, model.ops))
    if len(set(networks(without_calibration(model)))) > 1:
        return "cascade with a binary member" if binary else "int8 cascade"
    return "binary" if binary else "int8"


def draw(path, points):
    from benchmarks.plots import plot

    with plot(path, "µs an image", "test accuracy, %", "lower right") as axes:
        for kind, marker in zip(sorted({kind for kind, *_ in points.values()}), "os^D", strict=False):
            axes.scatter(
                *zip(*(xy for own, *xy in points.values() if own == kind), strict=True),
                label=kind,
                marker=marker,
            )
        for name, (_, *place) in points.items():
            axes.annotate(name, place, xytext=(5, -9), textcoords="offset points", fontsize=8)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks([20, 50, 100, 200, 500, 1000], ["20", "50", "100", "200", "500", "1,000"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    classifiers = {path.stem: edgesift.load(path) for path in arguments.models}
    (settings,) = {each.model.preprocessing for each in classifiers.values()}
    images, _ = open_data(arguments.data).for_evaluation(settings)
    pixels = list(images.spread(IMAGES_TO_TIME).pixels(slice(None)))
    # Only a model that stops early needs many images.
    times = race(
        {
            name: (each.run, pixels[: None if each.model.stages[1:] else 32])
            for name, each in classifiers.items()
        }
    )
    print("| model | kind | accuracy | million MACs | kB of weights | µs |")
    points = {}
    for name, classifier in classifiers.items():
        result, model = evaluate(classifier, images), classifier.model
        points[name] = kind_of(model), times[name], 100 * result.accuracy
        print(
            f"| {name} | {kind_of(model)} | {result.accuracy:.2%} | {result.mean_macs / 1e6:.1f} "
            f"| {costs.weight_bytes(model.ops) / 1000:,.0f} | {times[name]:,.1f} |"
        )
    if arguments.plot:
        draw(arguments.plot, points)


if __name__ == "__main__":
    main()
