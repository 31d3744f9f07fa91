"""Each exit's speed against the student and the teacher; and training exits one at a time against jointly.

python -m benchmarks.exits

The networks are those of the vgg-gateway recipe, untrained: time does not depend on the weights.
"""

import multiprocessing
import re
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import edgesift
from edgesift.images import LabelledImages
from edgesift.learn import Batches, CrossEntropy, Epochs, Exit, WithExits, exit_heads, fit, load_recipe, lower
from edgesift.learn.models.registry import architecture
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing
from edgesift.runtime.profiling.benchmark import race

SHAPE, CLASSES, IMAGES = (32, 32, 3), 10, 1536


def memory_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def train_exits(jointly):
    """Seconds for one pass over the images, the memory that it adds, and whether the last logits stayed."""
    recipe, random, labels = load_recipe("vgg-gateway"), np.random.default_rng(0), CrossEntropy()
    pixels = random.integers(256, size=(IMAGES, *SHAPE), dtype=np.uint8)
    images = LabelledImages.from_arrays(pixels, random.integers(CLASSES, size=IMAGES), "0123456789")
    batches = Batches(images, recipe.batch_size)
    network = architecture(recipe.student, SHAPE, CLASSES).eval().to(memory_format=torch.channels_last)
    heads, probe = exit_heads(network, SHAPE, CLASSES, recipe.exits), batches.inputs(pixels[:8])
    before, resident, start = network(probe), memory_mb("VmRSS"), time.perf_counter()
    if jointly:
        fit(
            WithExits(network, heads),
            batches,
            lambda logits, batch: sum(labels(x, batch) for x in logits),
            Epochs(1),
        )
    else:
        for position, head in heads:
            fit(Exit(network[:position], head), batches, labels, Epochs(1))
    return time.perf_counter() - start, memory_mb("VmHWM") - resident, torch.equal(network(probe), before)


def compiled(name, exits, pixels):
    network = architecture(name, SHAPE, CLASSES)
    module = WithExits(network, exit_heads(network, SHAPE, CLASSES, exits))
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return edgesift.load(
        quantize(lower(module, Preprocessing(*SHAPE), "0123456789", [0.5] * 3, [0.25] * 3), pixels)
    )


def main():
    recipe, images = (
        load_recipe("vgg-gateway"),
        np.random.default_rng(0).integers(256, size=(4, *SHAPE), dtype="u1"),
    )
    student, teacher = compiled(recipe.student, recipe.exits, images), compiled(recipe.teacher, [], images)
    pixels = list(images)
    workloads = {speed: (partial(student.run, speed=speed), pixels) for speed in ("fast", "medium", "slow")}
    times = race(workloads | {"teacher": (partial(teacher.run, speed="slow"), pixels)})
    print("| exit | µs | time saved against the student | speed against the teacher |")
    for name, taken in times.items():
        print(
            f"| {name} | {taken:,.0f} | {1 - taken / times['slow']:.1%} | {times['teacher'] / taken:.2f}× |"
        )

    print("\n| exits trained | seconds for 1,000 images | added memory, MB | last logits unchanged |")
    # A new process each, since a peak of memory cannot be reset.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, jointly in (("one at a time, both", False), ("jointly", True)):
            seconds, memory, unchanged = pool.apply(train_exits, [jointly])
            print(f"| {name} | {1000 * seconds / IMAGES:.2f} | {memory:,.0f} | {unchanged} |")


if __name__ == "__main__":
    main()
