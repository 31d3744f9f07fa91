"""Estimates for ARM from llvm-mca: each kind of layer's busiest inner loop on a Cortex-A72 and a Cortex-A76.

    python -m benchmarks.arm [--mca llvm-mca-22] [--show]

Nothing runs. llvm-mca assumes that every load hits the first cache, and sees no epilogue.
"""

import argparse
import re
import subprocess

from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.program import build_program
from edgesift.compiler.targets import TARGETS
from edgesift.model import Relu
from edgesift.model.quantize import quantize
from tests.graphs import Graph, random_pixels

PRODUCTS = {
    "sdot": 16,
    r"sm(?:ull|lal)2?\s+v\d+\.8h": 8,
    r"sm(?:ull|lal)2?\s+v\d+\.4s": 4,
    "fmla": 4,
    "cnt": 128,
}
"""The multiply-adds in each instruction that does them."""
MODELS = {"cortex-a72": "cortex-a72", "cortex-a76": "neoverse-n1"}
"""LLVM times an A76 as if it were an A57. The Neoverse N1 has the A76's pipelines and a model of its own."""
ROUNDS = 200


def layer(kind):
    """A model, and the name of its layer of this kind, of 64 channels at 16×16."""
    graph = Graph((16, 16, 3))
    same = {"padding": (1, 1, 1, 1)}
    if kind == "binary 3×3":
        name = graph.binary_conv(graph.binarize(graph.binary_conv(graph.normalised(), 64)), 64)
    else:
        x = graph.op(Relu, graph.conv(graph.normalised(), 64, **same))
        if "1×1" in kind:
            name = graph.conv(x, 64, (1, 1))
        elif "dense" in kind:
            name = graph.dense(x, 64)
        else:
            name = graph.conv(x, 64, groups=64 if "depthwise" in kind else 1, **same)
    if "sparse" in kind:
        weights = graph.ops[-1].weights
        weights[graph.random.random(weights.shape) > 0.03] = 0
    graph.dense(graph.global_average(name), 10)
    model = graph.model()
    return (model if "float" in kind else quantize(model, random_pixels(model))), name


def products(loop):
    return sum(count * len(re.findall(pattern, loop)) for pattern, count in PRODUCTS.items())


def busiest_loop(schedule, name):
    machine = schedule.target.library_machine()
    assembly = machine.emit_assembly(build_program(schedule).parsed(machine))
    kernels = list(dict.fromkeys(call.kernel for call in schedule.calls))
    own = next(call.kernel for call in schedule.calls if call.layer == name and hasattr(call.kernel, "label"))
    body = re.search(rf"^kernel{kernels.index(own)}:(.*?)^\.Lfunc_end", assembly, re.S | re.M)[1]
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?\t(?:b\.\w+\t|cbnz\t\w+, )\1\n)", body, re.M)
    return max((f"{label}:\n{loop}" for label, loop in loops), key=products)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--mca", default="llvm-mca")
    parser.add_argument("--show", action="store_true", help="Print the loops.")
    options = parser.parse_args()
    print(
        "| layer | CPU | kernel | instructions | on the stack | cycles | products a cycle |\n"
        + "|---" * 7
        + "|"
    )
    kinds = "int8 3×3", "int8 1×1", "int8 depthwise", "float 3×3", "binary 3×3", "sparse 3×3", "sparse dense"
    for kind in kinds:
        model, name = layer(kind)
        for target in (TARGETS["neon"], TARGETS["neon-dot"]):
            schedule = Schedule(model, target)
            loop = busiest_loop(schedule, name)
            command = [
                options.mca,
                "-mtriple=aarch64",
                f"-mcpu={MODELS[target.cpu]}",
                f"-iterations={ROUNDS}",
            ]
            report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
            cycles = int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / ROUNDS
            cells = (kind, target.cpu, schedule.labels[name], loop.count("\n") - 1, loop.count("[sp"))
            print(f"| {' | '.join(map(str, cells))} | {cycles:.1f} | {products(loop) / cycles:.1f} |")
            if options.show:
                print(loop)


if __name__ == "__main__":
    main()
