"""A method added from outside the package: the network learns from a running mean of its own past weights.

    python examples/mean_teacher.py photos/ mine.sift --epochs 20

After Tarvainen and Valpola, "Mean teachers are better role models" (2017). A method is a loss and some
callbacks; lowering, int8, calibration and the compiler need not know of it.
"""

import argparse
import copy
from pathlib import Path

import edgesift
from edgesift.calibrate import finish
from edgesift.images import open_data
from edgesift.learn import Batches, Callback, Distillation, Epochs, ProgressBar, fit, lower, small_network
from edgesift.preprocessing import Preprocessing
from edgesift.runtime import evaluate


class MeanTeacher(Callback):
    """Both the loss and its callback."""

    def __init__(self, teacher, rate=0.02):
        self.teacher, self.rate = teacher, rate

    def after_step(self, run):
        # At first the mean is of few steps, or the teacher would long stay as random as it began.
        rate = max(self.rate, 1 / run.step)
        for mean, new in zip(
            self.teacher.state_dict().values(), run.module.state_dict().values(), strict=True
        ):
            if mean.is_floating_point():
                mean.lerp_(new, rate)

    def __call__(self, logits, batch):
        return Distillation(self.teacher, temperature=2, alpha=0.3)(logits, batch)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--epochs", type=float, default=20)
    arguments = parser.parse_args()

    settings = Preprocessing(32, 32)
    splits = open_data(arguments.data).split(settings)
    batches = Batches(splits.train, size=32, shift=0.07)
    network = small_network(settings.shape, len(splits.train.classes), width=64).to(batches.device)
    method = MeanTeacher(copy.deepcopy(network))
    fit(network, batches, method, Epochs(arguments.epochs), [method, ProgressBar("mean teacher")])

    model = lower(network, settings, splits.train.classes, batches.mean, batches.std)
    finish(model, splits, "auto", arguments.output)
    print(f"{evaluate(edgesift.load(arguments.output), splits.test).accuracy:.1%} on the test images")


if __name__ == "__main__":
    main()
