"""`edgesift predict` on one photo, as a whole process: with an empty cache, and with its code in it.

python -m benchmarks.startup PHOTO MODEL...
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 11


def seconds(model, photos, cache):
    command = [Path(sys.executable).with_name("edgesift"), "predict", model, *photos]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    print("| model | the first time, s | five photos, which compile it, s | one after that, s |")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as cache:
            first, compiling, *later = (
                seconds(model, count * [arguments.photo], cache) for count in (1, 5, *RUNS * [1])
            )
        print(f"| {model.name} | {first:.2f} | {compiling:.2f} | {statistics.median(later):.2f} |")


if __name__ == "__main__":
    main()
