"""`edgesift predict --csv --into` on a card of 3-megapixel JPEGs, against decoding alone on all cores.

    python -m benchmarks.sorting FRAMES MODEL... [--files 10000]

The card is made from some of FRAMES, enlarged and given grain to be as large as a trail camera's files.
Its files are links to those, so nothing waits for a card reader. The copies are real.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

import edgesift
from edgesift.images import image_files
from edgesift.images.decode.pixels import draft
from edgesift.images.decode.workers import usable_cores

SIZE, DIFFERENT, GRAIN, FILES_IN_A_FOLDER = (2048, 1536), 20, 4, 1000


def make_card(frames, folder, count):
    random, originals = np.random.default_rng(0), []
    for number, path in enumerate(islice(image_files([frames]), 0, 10 * DIFFERENT, 10)):
        pixels = np.asarray(Image.open(path).convert("RGB").resize(SIZE, Image.Resampling.BICUBIC))
        pixels = (pixels + random.normal(0, GRAIN, (*pixels.shape[:2], 1))).clip(0, 255).astype(np.uint8)
        exif, taken = Image.Exif(), datetime(2024, 5, 1) + timedelta(hours=number)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
        originals.append(folder / f"{number}.jpg")
        Image.fromarray(pixels).save(originals[-1], quality=78, subsampling="4:2:2", exif=exif)
    for number in range(count):
        path = folder / "card" / f"{100 + number // FILES_IN_A_FOLDER}MEDIA" / f"IMG_{number:05}.JPG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(originals[number % len(originals)])
    return list(image_files([folder / "card"]))


def decode_all(files, settings=None):
    """By libjpeg-turbo. With `settings`, at its smallest scale that still serves them."""
    with Image.open(files[0]) as image:
        if settings:
            draft(image, settings)
        width, height = image.size

    def decode(path):
        simplejpeg.decode_jpeg(path.read_bytes(), min_width=width, min_height=height)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(decode, files))


def sort(model, folder):
    command = [Path(sys.executable).with_name("edgesift"), "predict", model, folder / "card"]
    outputs = ["--csv", folder / "sorted" / "card.csv", "--into", folder / "sorted"]
    subprocess.run([*command, *outputs], check=True, capture_output=True)


def timed(work):
    """Seconds by the clock, and of CPU time."""
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return np.array([time.perf_counter() - start, sum(os.times()[:4]) - cpu])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--files", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = make_card(arguments.frames, folder, arguments.files)
        size = np.mean([path.stat().st_size for path in files])
        print(f"{len(files):,} files of {size / 1000:.0f} kB, on {usable_cores()} cores")
        print("| model | seconds of | sorting | decoding in full | ratio | decoding scaled down | ratio |")
        whole = timed(partial(decode_all, files))
        for model in arguments.models:
            settings = edgesift.load(model).model.preprocessing
            scaled, ours = timed(partial(decode_all, files, settings)), timed(partial(sort, model, folder))
            assert len(list((folder / "sorted").glob("*/*.JPG"))) == len(files)
            shutil.rmtree(folder / "sorted")
            for kind, own, *peers in zip(("the clock", "CPU"), ours, whole, scaled, strict=True):
                cells = " | ".join(f"{peer:.1f} | {own / peer:.2f}" for peer in peers)
                print(f"| {model.name} | {kind} | {own:.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
