"""`edgesift predict` on one photo, as a whole process: the first time, and with its code in the cache.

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


def seconds(model, photo, cache):
    command = [Path(sys.executable).with_name("edgesift"), "predict", model, photo]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    print("| model | the first time, s | later, s |")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as cache:
            first, *later = (seconds(model, arguments.photo, cache) for _ in range(1 + RUNS))
        print(f"| {model.name} | {first:.2f} | {statistics.median(later):.2f} |")


if __name__ == "__main__":
    main()
