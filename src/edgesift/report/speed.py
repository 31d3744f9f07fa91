"""Accuracy and time for each exit, and time for each layer."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgesift.images import LabelledImages
from edgesift.model import SPEEDS, Speed, exit_for
from edgesift.runtime import Classifier, Evaluation, evaluate, load, time_layers
from edgesift.runtime.accuracy import Accuracy
from edgesift.runtime.profiling.benchmark import Workload, race

_SECONDS_EACH = 0.5
_SAMPLE_BYTES = 2**26
# Only auto's time depends on what the images show.
_IMAGES_FOR_AUTO, _IMAGES_FOR_AN_EXIT = 200, 16


@dataclass(frozen=True)
class Setting:
    """One way to run the model."""

    exit: int | None
    """None for auto, where it can stop early."""
    speeds: list[Speed]
    accuracy: Accuracy
    microseconds: float
    share_of_auto: float
    """The share of the images that auto answers in this way."""
    accuracy_on_those: float | None


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    stage: int
    microseconds: float


def measure_settings(classifier: Classifier, images: LabelledImages, auto: Evaluation) -> list[Setting]:
    """Each exit in order, and then auto if it differs from the last."""
    model = classifier.model
    stages = len(model.stages)
    ways: dict[int | None, tuple[Speed, ...]] = {
        index: tuple(speed for speed in SPEEDS if model.exits(speed) == (index,)) for index in range(stages)
    }
    if len(model.exits("auto")) > 1:
        ways[None] = ("auto",)
    count = min(_IMAGES_FOR_AUTO, math.ceil(_SAMPLE_BYTES / images.pixels([0]).size))
    pixels = images.pixels(auto.typical(count))
    workloads: dict[str, Workload] = {}
    accuracies = {}
    for index, speeds in ways.items():
        runner, speed = _ending_at(classifier, index)
        answers = auto if "auto" in speeds else evaluate(runner, images, speed)
        accuracies[index] = Accuracy.of(answers.correct, images.visits)
        inputs = pixels if index is None else pixels[:_IMAGES_FOR_AN_EXIT]
        workloads[str(index)] = partial(runner.run, speed=speed), list(inputs)
    times = race(workloads, _SECONDS_EACH)
    shares = np.bincount(auto.exits, minlength=stages) / auto.images
    on_those: dict[int | None, float] = {k: right for k, (_, right) in auto.accuracy_by(auto.exits).items()}
    return [
        Setting(
            index,
            list(speeds),
            accuracies[index],
            times[str(index)],
            1 if index is None else shares[index],
            on_those.get(index),
        )
        for index, speeds in ways.items()
    ]


def measure_layers(classifier: Classifier, images: LabelledImages) -> list[Layer]:
    """In running order."""
    model = classifier.model
    ops = {
        op.name: (model.describe(op), index) for index, stage in enumerate(model.stages) for op in stage.ops
    }
    return [
        Layer(name, *ops[name], time) for name, time in time_layers(classifier, images.pixels([0])[0]).items()
    ]


def _ending_at(classifier: Classifier, index: int | None) -> tuple[Classifier, Speed]:
    """What to run for one exit's answers. An exit that no speed names needs a model cut off there."""
    if index is None:
        return classifier, "auto"
    model = classifier.model
    for speed in SPEEDS:
        if speed != "auto" and exit_for(speed, len(model.stages)) == index:
            return classifier, speed
    stages = tuple(replace(stage, stop=None) for stage in model.stages[: index + 1])
    return load(replace(model, stages=stages, scores=None), classifier.target, classifier.threads), "slow"
