"""Saved models as C libraries under QEMU, against the interpreter on real test images.

python -m benchmarks.libraries DATA MODEL... [--images N]
"""

import argparse
from pathlib import Path

import numpy as np

from edgesift.images import open_data
from edgesift.model import load_model
from edgesift.model.interpreter import interpret
from tests.compiler.cross import SYSTEMS, Emulated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=20)
    arguments = parser.parse_args()
    print("| model | target | flash | RAM | images that differ | exits taken |")
    for path in arguments.models:
        model = load_model(path)
        images, _ = open_data(arguments.data).for_evaluation(model.preprocessing)
        pixels = images.spread(arguments.images).pixels(slice(None))
        logits, exits = interpret(model, pixels)
        for target in SYSTEMS:
            library = Emulated(model, target)
            replies, sizes = library.replies(pixels, 0), library.exported
            differ = np.sum((replies["logits"] != logits).any(axis=1) | (replies["exit"] != exits))
            cells = (
                path.stem,
                target,
                f"{sizes.flash_bytes:,}",
                f"{sizes.ram_bytes:,}",
                differ,
                np.unique(exits),
            )
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
