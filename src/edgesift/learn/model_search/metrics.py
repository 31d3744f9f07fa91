"""A model's accuracy on validation images, and its time here or on another device."""

from dataclasses import dataclass

import numpy as np

from edgesift.calibrate import Goal
from edgesift.calibrate.cost_model import CostModel
from edgesift.images import LabelledImages
from edgesift.learn.model_search.subscription import Subscription
from edgesift.model import Array, Model, Speed
from edgesift.runtime import evaluate, latency_us, load

_IMAGES_TO_TIME, _SECONDS_TO_TIME = 120, 0.3


@dataclass(frozen=True, eq=False)
class Measured:
    name: str
    model: Model
    correct: Array
    confidences: Array
    microseconds: float
    unit: str = ""
    """What `correct` counts, unless that is right answers."""

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    def __str__(self) -> str:
        return f"{self.name}: {self.accuracy:.1%}{self.unit} in {self.microseconds:,.1f} µs"

    def ahead_of(self, last: "Measured") -> tuple[Array, Array]:
        """The accuracies and mean times of a cascade of the two, for each number of images that stop here."""
        order = np.argsort(-self.confidences, kind="stable")
        gains = np.append(0, np.cumsum(self.correct[order].astype(int) - last.correct[order]))
        going_on = np.linspace(1, 0, len(gains))
        return last.accuracy + gains / len(order), self.microseconds + going_on * last.microseconds


def measure(name: str, model: Model, images: LabelledImages, speed: Speed, goal: Goal) -> Measured:
    classifier = load(model)
    answers = evaluate(classifier, images, speed)
    if goal.profile:
        exits = model.exits(speed)
        microseconds = (
            CostModel.of(model, goal).spent(model, exits)[np.searchsorted(exits, answers.exits)].mean()
        )
    else:
        pixels = images.pixels(answers.typical(_IMAGES_TO_TIME if speed == "auto" else 8))
        microseconds = latency_us(classifier, pixels, speed, _SECONDS_TO_TIME)
    return Measured(name, model, answers.correct, answers.confidences, float(microseconds))


def measure_for(
    subscription: Subscription, name: str, model: Model, images: LabelledImages, goal: Goal
) -> Measured:
    """`correct` says which of the unwanted images a calibrated model drops."""
    result = subscription.screened(load(model), images)
    spent = CostModel.of(model, goal).spent(model, result.exits)[result.last_exit].mean()
    dropped, confidences = (
        each[~result.is_wanted] for each in (result.is_dropped, result.unwanted_probability)
    )
    return Measured(name, model, dropped, confidences, float(spent), " of the unwanted dropped")
