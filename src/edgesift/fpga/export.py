"""From a model and a goal to a folder of files."""

import json
import math
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from edgesift.errors import EdgesiftError
from edgesift.files import write_folder
from edgesift.fpga.lowering import read_network
from edgesift.fpga.planning import MOST_CYCLES, Plan, fastest_plan, fewest_cycles, smallest_plan
from edgesift.fpga.resources import Resources
from edgesift.fpga.testbench import bench_files
from edgesift.model import Array, Model, Speed, exit_for

USUAL_CLOCK_MHZ = 100.0
USUAL_RATE = 1000.0
_NOISE_IMAGES = 8


def export_verilog(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    speed: Speed = "slow",
    pixels: Array | None = None,
    **goal: Any,
) -> Plan:
    """Write accelerator.v, plan.json and a test bench for a `goal` that `plan_accelerator` describes.

    `pixels` are the bench's images, uint8 (N, H, W, C). Without them it gets seeded noise.
    """
    plan = plan_accelerator(model, speed=speed, **goal)
    write_design(model, plan, Path(folder), speed, pixels)
    return plan


def plan_accelerator(
    model: Model,
    *,
    cycles: int | None = None,
    rate: float | None = None,
    clock_mhz: float = USUAL_CLOCK_MHZ,
    luts: int | None = None,
    block_rams: int | None = None,
    speed: Speed = "slow",
) -> Plan:
    """The smallest design for `cycles` an image or `rate` images a second, or else the fastest in a budget.

    With no goal it is the smallest for 1,000 images a second, or as near to that as the model allows.
    """
    for name, value in {"cycles": cycles, "rate": rate, "clock": clock_mhz, "LUTs": luts}.items():
        if value is not None and not 0 < value < math.inf:
            raise EdgesiftError(f"the {name} must be a number above 0, not {value}")
    if block_rams is not None and not block_rams >= 0:
        raise EdgesiftError(f"the block RAMs must be 0 or more, not {block_rams}")
    if cycles and rate:
        raise EdgesiftError("give the cycles or the rate, not both")
    if speed == "auto" and len(model.exits(speed)) > 1:
        raise EdgesiftError("the hardware has no stop rules: choose one exit, at speed fast, medium or slow")
    network = read_network(model, exit_for(speed, len(model.stages)))
    budget = Resources(luts or sys.maxsize, math.inf if block_rams is None else block_rams)
    if luts and not (cycles or rate):
        return fastest_plan(network, budget)
    goal = int(min(cycles or clock_mhz * 1e6 / (rate or USUAL_RATE), MOST_CYCLES))
    return smallest_plan(network, goal if cycles or rate else max(goal, fewest_cycles(network)), budget)


def write_design(model: Model, plan: Plan, folder: Path, speed: Speed, pixels: Array | None) -> None:
    from edgesift.fpga.hardware.accelerator import accelerator_verilog

    shape = model.preprocessing.shape
    if pixels is None:
        pixels = np.random.default_rng(0).integers(256, size=(_NOISE_IMAGES, *shape), dtype=np.uint8)
    if pixels.dtype != np.uint8 or pixels.shape[1:] != shape or not len(pixels):
        raise EdgesiftError(
            f"the bench needs one or more uint8 images of {shape}, not {pixels.dtype} of {pixels.shape}"
        )
    texts = {"accelerator.v": accelerator_verilog(plan), "plan.json": _description(model, plan)}
    texts |= bench_files(model, plan, speed, pixels)
    write_folder(folder, {name: text.encode() for name, text in texts.items()})


def _description(model: Model, plan: Plan) -> str:
    """Names go here alone, since Verilog's tools obey even what stands in comments."""
    description = {
        "classes": model.classes,
        "preprocessing": asdict(model.preprocessing),
        "cycles": plan.cycles,
        "luts": plan.luts,
        "block_rams": plan.block_rams,
        "layers": [asdict(layer) for layer in plan.layers],
    }
    return json.dumps(description, indent=2) + "\n"
