"""A made-up camera's frames with no labels, and a small encoder that knows some of their classes by name."""

from contextlib import closing, contextmanager

import numpy as np
from PIL import Image

from edgesift.images.readers.table import open_table
from edgesift.labelling.cache import Cache
from edgesift.labelling.classes import Classes
from edgesift.labelling.labeller import Labeller
from edgesift.labelling.web.views import Views
from tests.images import camera

CLASSES = ("deer", "fox", "empty")


class Colours:
    """It sees how red and how blue a picture's strongest spots are. An unknown phrase points anywhere."""

    name, side, width, batch_size = "colours", 16, 3, 16

    def __init__(self):
        self.seen = 0

    def pictures(self, pixels):
        self.seen += len(pixels)
        shares = (pixels + 1.0) / (pixels + 1.0).sum(axis=3, keepdims=True)
        spots = np.sort(shares.reshape(len(pixels), -1, 3), axis=1)[:, -8:].mean(axis=1)
        return np.float32(np.c_[spots[:, 0], spots[:, 2], np.full(len(pixels), 0.58)])

    def phrases(self, texts):
        known = [
            CLASSES.index(last) if (last := text.split()[-1]) in CLASSES else len(last) % 3 for text in texts
        ]
        return np.eye(3, dtype=np.float32)[known]


def write_frames(folder, days=10):
    """Gives each frame's shot by its name."""
    folder.mkdir(parents=True, exist_ok=True)
    shots = {f"{shot.time:%Y%m%d_%H%M%S}.png": shot for shot in camera.shots(days, side=16)}
    for name, shot in shots.items():
        pixels = np.full((16, 16, 3), 60 + 4 * shot.visit, np.uint8) + shot.pixels // 32
        if shot.label != "empty":
            pixels[4:8, shot.number % 12 :][:, :4] = camera.ANIMALS[shot.label]
        Image.fromarray(pixels).save(folder / name)
    return shots


@contextmanager
def labelling(sources, table, classes=CLASSES, encoder=None, told=None, steps=None):
    """Yields the page's views, after so many steps of working out the features."""
    with closing(Cache()) as cache:
        labeller = Labeller(sources, table, Classes(classes), cache, ([] if told is None else told).append)
        for step, _ in enumerate(labeller.fill(encoder or Colours())):
            if step == steps:
                break
        yield Views(labeller)


def rows_of(table):
    return [row for _, row in open_table(table).rows]


def name_of(row):
    return (row.get("path") or row["name"]).rpartition("/")[2]


def answer(views, shots, grids=1, renamed=str):
    """As a user who knows every frame."""
    for _ in range(grids):
        views.check({frame["id"]: renamed(shots[name_of(frame)].label) for frame in views.grid()["frames"]})
