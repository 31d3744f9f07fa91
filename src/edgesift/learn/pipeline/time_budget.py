"""Measuring this machine, so that a run ends on time."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from edgesift.calibrate.familiarity import with_familiarity
from edgesift.calibrate.mixed_precision import IMAGES_FOR_RANGES
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.images import Splits
from edgesift.learn.engine.cpu_tuning import fast_arithmetic
from edgesift.learn.engine.loop import Seconds
from edgesift.learn.engine.progress import note
from edgesift.learn.models.small_cnn import small_network
from edgesift.learn.models.students import Student
from edgesift.learn.nn.device import place
from edgesift.learn.nn.macs import total_macs
from edgesift.learn.pipeline.job import Job
from edgesift.model import Model, Shape
from edgesift.model.quantize import quantize
from edgesift.runtime import load

_T = TypeVar("_T")

_LEAST_SHARE_FOR_TRAINING = 0.2
_SECONDS_TO_EXIT = 0.7  # Python is slow to shut PyTorch down.
_SECONDS_FOR_A_POLICY = 0.7
_FLOAT_SLOWDOWN = 3
_SAMPLE = 32
_MOST_DESCRIBED = 2000
"""The images of each split that the out-of-distribution check is fitted to."""


def default_minutes(images: int, student: Student) -> float:
    """Up to 14, which leaves a minute for reading."""
    return min(14.0, max(0.5, round(math.sqrt(images) * student.defaults.minutes, 1)))


def training_speed(shape: Shape, classes: int, device: torch.device) -> float:
    """The multiply-adds of a forward pass that this machine trains through in a second."""
    network = small_network(shape, classes, 96)
    macs = total_macs(network, shape)
    count = max(2, min(128, 1_200_000_000 // macs))
    place(network, device)
    images = torch.randn(count, *shape, device=device).permute(0, 3, 1, 2)
    seconds = []
    for _ in range(4):
        start = time.monotonic()
        with fast_arithmetic(device):
            network(images).sum().backward()
        next(network.parameters()).sum().item()  # Waits for a GPU.
        seconds.append(time.monotonic() - start)
    warm = seconds[1:]
    return macs * count * len(warm) / sum(warm)


def time_to_train(available: float, spent: float, minutes: float) -> Seconds:
    """What is left of the time for training, after an earlier run `spent` some."""
    least = _LEAST_SHARE_FOR_TRAINING * 60 * minutes
    if available < least:
        note(f"{minutes:g} minutes is too short for this data on this machine, so the run will take longer")
    return Seconds(max(max(available, least) - spent, 1.0 if spent else 0.0))


def seconds_to_finish(model: Model, job: Job) -> float:
    """What all after training will take, from a short trial on an untrained model of the same shape."""
    splits, images = job.splits, job.splits.train.spread(_SAMPLE)
    seconds, compilations, runs, final = _SECONDS_TO_EXIT, 1, len(splits.validation), model
    if job.precision != "float":
        pixels = images.pixels(slice(None))
        _, least = _timed(lambda: quantize(model, pixels[:1]))
        final, more = _timed(lambda: quantize(model, pixels))
        seconds += least + max(0, more - least) * min(IMAGES_FOR_RANGES, len(splits.train)) / len(pixels)
        compilations += 2
        runs += (1 + _FLOAT_SLOWDOWN) * len(splits.validation)
    if job.calibrates:
        compilations += 1
        # The four speeds together cost about three runs of the whole network.
        runs += len(splits.calibration) + 3 * (len(splits.validation) + len(splits.test))
        seconds += _seconds_for_familiarity(model, splits)
        seconds += (len(model.stages) - 1) * _SECONDS_FOR_A_POLICY * (job.recipe.stop == "policy")
    classifier, compiling = _timed(lambda: load(final))
    _, running = _timed(lambda: StageLogits.of(classifier, images))
    return seconds + compilations * compiling + runs * running / len(images)


def _seconds_for_familiarity(model: Model, splits: Splits) -> float:
    parts = splits.train, splits.validation, splits.calibration
    train, validation, calibration = samples = [part.spread(_SAMPLE) for part in parts]
    sample = replace(splits, train=train, validation=validation, calibration=calibration)
    _, seconds = _timed(lambda: with_familiarity(model, sample))
    return seconds * sum(min(len(part), _MOST_DESCRIBED) for part in parts) / sum(map(len, samples))


def _timed(work: Callable[[], _T]) -> tuple[_T, float]:
    start = time.monotonic()
    return work(), time.monotonic() - start
