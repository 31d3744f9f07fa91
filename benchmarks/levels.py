"""Arch-1's learning curves at each level count, and how often the compiled network differs from the trained.

python -m benchmarks.levels MNIST --plot FILE.svg [--epochs N]
"""

import argparse
from pathlib import Path

import torch

import edgesift
from benchmarks.plots import plot
from edgesift.images import open_data
from edgesift.learn import Batches, Callback, CrossEntropy, Epochs, fit, load_recipe, lower
from edgesift.learn.models.registry import architecture
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing


class Curve(Callback):
    def __init__(self, images):
        self.images, self.errors = images, []

    def after_step(self, run):
        if run.step % run.batches.per_epoch == 0:
            self.errors.append(
                100
                * (
                    run.batches.outputs(run.module, self.images).argmax(1).numpy() != self.images.labels
                ).mean()
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    settings, recipe = Preprocessing(28, 28, 1), load_recipe("rebnet-arch1")
    splits = open_data(arguments.data).split(settings, most_validation=5000)
    pixels, classes = splits.test.pixels(slice(None)), splits.train.classes
    print("| levels | error after one epoch | at the end | test images with other logits | another answer |")
    with plot(arguments.plot, "epochs", "validation error, %") as axes:
        for levels in (1, 2, 3):
            torch.manual_seed(0)
            network, curve = (
                architecture(recipe.student, settings.shape, 10, levels=levels),
                Curve(splits.validation),
            )
            batches = Batches(splits.train, recipe.batch_size, recipe.shift, device=torch.device("cpu"))
            run = fit(network, batches, CrossEntropy(recipe.smoothing), Epochs(arguments.epochs), [curve])
            axes.plot(range(1, arguments.epochs + 1), curve.errors, marker=".", label=f"M = {levels}")
            model = lower(network, settings, classes, batches.mean, batches.std)
            compiled = (
                edgesift.load(quantize(model, splits.train.spread(64).pixels(slice(None)))).run(pixels).logits
            )
            trained = run.batches.outputs(run.module, splits.test).numpy()
            print(
                f"| {levels} | {curve.errors[0]:.2f}% | {curve.errors[-1]:.2f}% "
                f"| {(abs(compiled - trained).max(axis=1) > 1e-3).sum()} "
                f"| {(compiled.argmax(axis=1) != trained.argmax(axis=1)).sum()} |"
            )


if __name__ == "__main__":
    main()
