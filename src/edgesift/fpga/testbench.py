"""The test bench, and the interpreter's answers for it to check."""

import math
from importlib.resources import files

import numpy as np

from edgesift.fpga.planning import Plan
from edgesift.fpga.units import ROUND_TRIP
from edgesift.model import Array, Model, Speed
from edgesift.model.interpreter import interpret

_BATCH_VALUES = 2**21


def bench_files(model: Model, plan: Plan, speed: Speed, pixels: Array) -> dict[str, str]:
    height, width, channels = model.preprocessing.shape
    settings = {
        "IMAGES": len(pixels),
        "PIXELS": height * width,
        "PIXEL_BITS": 8 * channels,
        "CLASSES": len(model.classes),
        "PREDICTED": plan.cycles,
        "FILLING": (2 * len(plan.units) + 4) * (plan.cycles + ROUND_TRIP),
    }
    lines = "\n".join(f"  localparam [63:0] {name} = 64'd{value};" for name, value in settings.items())
    bench = (files("edgesift.fpga") / "testbench.v").read_text(encoding="utf-8")
    return {
        "testbench.v": bench.replace("  // SETTINGS", lines),
        "pixels.hex": pixels[..., ::-1].tobytes().hex("\n", channels) + "\n",
        "answers.hex": _answers(model, speed, pixels).astype(">u8").tobytes().hex("\n", 8) + "\n",
    }


def _answers(model: Model, speed: Speed, pixels: Array) -> Array:
    """For each class in turn, its logit's bits, and above them the first class so far with the top logit."""
    batch = max(1, _BATCH_VALUES // sum(math.prod(tensor.shape) for tensor in model.tensors.values()))
    parts = (pixels[start : start + batch] for start in range(0, len(pixels), batch))
    logits = np.concatenate([interpret(model, part, speed)[0] for part in parts])
    leaders = np.stack([logits[:, : index + 1].argmax(axis=1) for index in range(logits.shape[1])], axis=1)
    without_negative_zero = logits + np.float32(0)
    answers: Array = leaders << 32 | without_negative_zero.view(np.uint32)
    return answers
