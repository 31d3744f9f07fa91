"""Cascade members of a chosen cost and skill, for images whose rows hold each member's logits."""

import numpy as np

from edgesift.images import LabelledImages, Splits
from edgesift.model import IMAGE, Affine, Conv, Model, Stage
from edgesift.preprocessing import Preprocessing

CLASSES = ("ant", "bee", "cat", "dog")
ROWS = 3
TINY = np.float32(1e-12)
"""In place of zeros, which would cost nothing."""


def member(row, million_macs, classes=CLASSES):
    """Reads one row. Its hidden layer is wide only to cost something."""
    count = len(classes)
    hidden = round(million_macs * 1e6 / (ROWS * count + count))
    reading = np.full((hidden, ROWS, count, 1), TINY)
    reading[range(count), row, [CLASSES.index(name) if name in CLASSES else 0 for name in classes]] = 1
    ops = (
        Affine(name="scale", inputs=(IMAGE,), gain=np.full(1, 0.1, "f4"), offset=np.zeros(1, "f4")),
        Conv(name="hidden", inputs=("scale",), weights=reading, bias=np.zeros(hidden, "f4")),
        Conv(
            name="logits",
            inputs=("hidden",),
            weights=np.eye(count, hidden, dtype="f4")[:, None, None] + TINY,
            bias=np.zeros(count, "f4"),
        ),
    )
    return Model(Preprocessing(ROWS, count, 1), tuple(classes), (Stage(ops),))


def evidence(skills, count, seed=0):
    """Row k holds its own noise, with the label's value raised by `skills[k]` standard deviations."""
    random = np.random.default_rng(seed)
    labels = random.integers(len(CLASSES), size=count)
    values = random.normal(size=(count, ROWS, len(CLASSES)))
    values += np.array(skills)[:, None] * np.eye(len(CLASSES))[labels, None]
    return LabelledImages.from_arrays(
        (90 + 20 * values).clip(0, 255).astype("u1")[..., None], labels, CLASSES
    )


def evidence_splits(skills, count=1500):
    return Splits(*(evidence(skills, size, seed) for seed, size in enumerate((8, count, count, 6000))), [])
