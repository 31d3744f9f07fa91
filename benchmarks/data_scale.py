"""The time to index a made-up folder of JPEG files, and the memory that training on it takes. Linux only.

python -m benchmarks.data_scale 500000 --minutes 6
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from edgesift.images import open_data

CLASSES = 10


def make_image(root, size, number):
    coarse = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
    coarse[number % CLASSES // 5, number % 5] = 255  # Something to learn.
    image = Image.fromarray(coarse).resize((size, size), Image.Resampling.BILINEAR)
    image.save(root / f"{number % CLASSES}/{number}.jpg")


def own_megabytes(process):
    """The anonymous memory of a process and its children. Mapped pages are the kernel's to drop."""
    total = 0
    with suppress(OSError, IndexError):
        total += int(Path(f"/proc/{process}/status").read_text().partition("RssAnon:")[2].split()[0]) / 1000
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(own_megabytes, children.read_text().split()))
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many images to make")
    parser.add_argument("--size", type=int, default=96, help="their side in pixels")
    parser.add_argument("--minutes", default="6")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root, made = Path(folder, "images"), 0
        for label in range(CLASSES):
            (root / str(label)).mkdir(parents=True)
        for count in (options.count // 100, options.count // 10, options.count):
            with multiprocessing.Pool() as pool:
                pool.map(partial(make_image, root, options.size), range(made, count), chunksize=500)
            made, start = count, time.perf_counter()
            open_data(root)
            seconds = time.perf_counter() - start
            print(f"index {count:,} images: {seconds:.2f} s, {seconds / count * 1e6:.1f} µs each", flush=True)

        command = ["train", root, "-o", Path(folder, "model.sift"), "--minutes", options.minutes]
        peak, start = 0, time.perf_counter()
        with subprocess.Popen([Path(sys.executable).with_name("edgesift"), *command]) as training:
            while training.poll() is None:
                peak = max(peak, own_megabytes(training.pid))
                time.sleep(0.1)
        seconds = time.perf_counter() - start
        print(f"train: status {training.returncode}, {seconds:.0f} s, {peak:,.0f} MB at the peak")


if __name__ == "__main__":
    main()
