"""Convert the networks that benchmarks.finetune wrote: accuracy against float, and time against the peers.

python -m benchmarks.converted DATA FOLDER
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import edgesift
from benchmarks.finetune import MEAN, NETWORKS, STD, normalised
from benchmarks.speed import print_race
from edgesift.exchange.baselines import peers
from edgesift.images import open_data
from edgesift.runtime import evaluate


def convert(path, data):
    mean, std = (",".join(map(str, values)) for values in (MEAN, STD))
    command = ["convert", path, "--data", data, "-o", path.with_suffix(".sift"), "--mean", mean, "--std", std]
    subprocess.run([Path(sys.executable).with_name("edgesift"), *command], check=True, stdout=sys.stderr)
    return edgesift.load(path.with_suffix(".sift"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    ratios = []
    for name in NETWORKS:
        path = arguments.folder / f"{name}.onnx"
        classifier = convert(path, arguments.data)
        splits = open_data(arguments.data).split(classifier.model.preprocessing)
        pixels = splits.train.spread(128).pixels(slice(None))
        inputs = np.ascontiguousarray(normalised(pixels))
        # The peers get the user's own file, not edgesift's export of it.
        others = peers(onnx.load(path), inputs)
        test = np.ascontiguousarray(normalised(splits.test.pixels(slice(None))))
        scores = {
            f"edgesift ({classifier.model.notes['precision']})": evaluate(classifier, splits.test).accuracy
        }
        for peer in ("onnxruntime-float", "onnxruntime-int8", "openvino-int8"):
            scores[peer] = np.mean([others[peer](image).argmax() for image in test] == splits.test.labels)
        print(", ".join(f"{label} {score:.1%}" for label, score in scores.items()))
        ratios.append(
            print_race(
                name, classifier, pixels[:4], {key: (peer, list(inputs[:4])) for key, peer in others.items()}
            )
        )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
