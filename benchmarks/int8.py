"""A float model's test accuracy at each speed, beside that of its saved int8 form.

python -m benchmarks.int8 FLOAT_MODEL DATA
"""

import argparse
import tempfile
from pathlib import Path

import edgesift
from edgesift.calibrate import finish
from edgesift.images import open_data
from edgesift.runtime import evaluate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    original = edgesift.load(arguments.model)
    splits = open_data(arguments.data).split(original.model.preprocessing, original.model.notes["seed"])
    with tempfile.TemporaryDirectory() as folder:
        finish(original.model, splits, "int8", Path(folder, "int8.sift"))
        int8 = edgesift.load(Path(folder, "int8.sift"))
    for speed in ("fast", "medium", "slow"):
        before, after = (evaluate(each, splits.test, speed).accuracy for each in (original, int8))
        print(f"{speed}: float {before:.2%}, int8 {after:.2%}")


if __name__ == "__main__":
    main()
