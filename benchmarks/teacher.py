"""A fixed camera's models beside their teacher, DINOv2-S at 252 px, on ONNX Runtime and OpenVINO.

python -m benchmarks.teacher DATA MODEL...

The models run on frames from DATA. The teacher's time is that of its trunk alone, on one thread.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import timm
import torch

import edgesift
from edgesift.exchange import baselines
from edgesift.images import image_files, preprocess
from edgesift.learn.models.timm import TEACHER
from edgesift.preprocessing import Preprocessing
from edgesift.runtime.profiling.benchmark import race

SIDE, FRAMES = 252, 4


def teacher_on_peers(files):
    network = timm.create_model(TEACHER, True, img_size=SIDE, num_classes=0).eval()
    pixels = np.stack([preprocess(path, Preprocessing(SIDE, SIDE)) for path in files]) / 255
    normalised = (pixels - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    inputs = np.ascontiguousarray(normalised.transpose(0, 3, 1, 2)[:, None], np.float32)
    exported = torch.onnx.export(network, (torch.from_numpy(inputs[0]),), verbose=False).model_proto
    peers = baselines.peers(exported, inputs)
    # ONNX Runtime's own advice for transformers.
    with tempfile.TemporaryDirectory() as folder:
        del exported.graph.value_info[:]
        path = Path(folder, "dynamic.onnx")
        baselines.quantization.quantize_dynamic(exported, path, op_types_to_quantize=["MatMul"])
        peers["onnxruntime-dynamic-int8"] = baselines._onnxruntime(
            onnx.load(path).SerializeToString(), inputs[0]
        )
    return {name: (peer, list(inputs)) for name, peer in peers.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    options = parser.parse_args()
    files = list(image_files([options.data]))
    files = files[:: len(files) // FRAMES][:FRAMES]
    own = {}
    for path in options.models:
        classifier = edgesift.load(path)
        own[path.name] = classifier.run, [classifier.preprocess(file) for file in files]
    peers = teacher_on_peers(files)
    times = race(own | peers, seconds=20)
    best = min(times[name] for name in peers)
    for name, microseconds in times.items():
        print(f"{name}: {microseconds / 1000:,.1f} ms" + f", 1/{best / microseconds:.0f}" * (name in own))


if __name__ == "__main__":
    main()
