"""Time and memory to index, decode and split a made-up folder of JPEG files.

python benchmarks/data_scale.py 50000 --size 96
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from edgesift.images import open_data
from edgesift.preprocessing import Preprocessing

CLASSES = 10
BATCH = 256


def make_images(root: Path, count: int, size: int) -> None:
    random = np.random.default_rng(0)
    for label in range(CLASSES):
        (root / str(label)).mkdir()
    for number in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
        coarse.resize((size, size), Image.Resampling.BILINEAR).save(root / f"{number % CLASSES}/{number}.jpg")


def own_megabytes() -> float:
    """This process's anonymous memory, on Linux. Mapped pages are the kernel's to drop and do not count."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def measured(step: str, count: int) -> Iterator[None]:
    samples, done = [own_megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(own_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    done.set()
    peak = max(*samples, own_megabytes())
    print(f"{step:<18}{seconds:8.2f} s{seconds / count * 1e6:8.0f} µs an image{peak:8.0f} MB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many images to make")
    parser.add_argument("--size", type=int, default=96, help="their side in pixels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, so that its memory is not counted.
        maker = multiprocessing.Process(target=make_images, args=(Path(folder), options.count, options.size))
        maker.start()
        maker.join()
        with measured("index", options.count):
            data = open_data(folder)
        with measured("decode and split", options.count):
            train = data.split(Preprocessing(options.size, options.size)).train
        with measured("read one epoch", len(train)):
            order = np.random.default_rng(0).permutation(len(train))
            for start in range(0, len(order), BATCH):
                train.pixels(order[start : start + BATCH])


if __name__ == "__main__":
    main()
