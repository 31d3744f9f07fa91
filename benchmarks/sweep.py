"""The networks of benchmarks.untuned beside the peers, and each kind of kernel's share of the CPU's peak.

python -m benchmarks.sweep [WORD...]

The words choose networks by name. The peak is that of two vector multiplications a cycle.
"""

import argparse
import ctypes
import statistics
import time
from collections import defaultdict

from llvmlite import binding, ir

import edgesift
from benchmarks.speed import int8, print_race
from benchmarks.untuned import UNTUNED
from edgesift.compiler.ir.builder import I64, Code
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import host_target
from edgesift.exchange.baselines import baseline_workloads
from edgesift.model import costs
from edgesift.runtime import time_layers
from tests.graphs import random_pixels

SMALL_MACS = 50e6
MULTIPLY_LATENCY = 3


def cycles_a_microsecond():
    """From a chain of multiplications that each wait for the last."""
    module, steps = ir.Module(), 10**7
    code = Code(module, "spin", I64, [I64])
    state = {"value": code.arguments[0]}
    with code.loop(steps, state):
        state["value"] = code.ir.mul(state["value"], state["value"])
    code.ir.ret(state["value"])
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), host_target().machine())
    spin, times = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(engine.get_function_address("spin")), []
    for _ in range(9):
        start = time.perf_counter()
        spin(3)
        times.append(time.perf_counter() - start)
    return MULTIPLY_LATENCY * steps / min(times) / 1e6


def kernels(classifier, pixels):
    """Each layer's kind, multiply-adds and microseconds."""
    model, times = classifier.model, time_layers(classifier, pixels)
    labels = Schedule(model, host_target()).labels
    for op in (op for op in model.ops if op.name in labels):
        layer = "first layer" if model.tensors[op.inputs[0]].is_picture else model.describe(op)
        layer = layer if layer in ("first layer", "dense", "conv 1×1") else ""
        kind = labels[op.name].partition(",")[0]
        yield f"{kind}, {layer}" if layer else kind, costs.macs(model, [op]), times[op.name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    words = parser.parse_args().words
    ratios, spent = defaultdict(list), defaultdict(lambda: [0, 0])
    print("| network | million MACs | edgesift | ORT float | ORT int8 | OV float | OV int8 | ratio |")
    for name, make in UNTUNED.items():
        if any(word in name for word in words):
            model = int8(make())
            classifier, pixels = edgesift.load(model), random_pixels(model, 8)
            side = "under" if costs.macs(model, model.ops) < SMALL_MACS else "above"
            ratios[side].append(print_race(name, classifier, pixels, baseline_workloads(model, pixels)))
            layers = list(kernels(classifier, pixels[2]))
            # Every network counts alike, however large it is.
            whole = sum(microseconds for *_, microseconds in layers)
            for kind, macs, microseconds in layers:
                spent[kind][0] += macs / whole
                spent[kind][1] += microseconds / whole
    for side, own in ratios.items():
        print(f"geometric mean {side} 50 million MACs: {statistics.geometric_mean(own):.2f}×, of {len(own)}")

    cycles, whole = cycles_a_microsecond(), sum(microseconds for _, microseconds in spent.values())
    print(f"\n{cycles / 1000:.2f} GHz\n| kernel | share of the time | multiply-adds a cycle | of the peak |")
    for kind, (macs, microseconds) in sorted(spent.items(), key=lambda item: -item[1][1]):
        rate, peak = macs / max(microseconds, 1e-9) / cycles, 8 * host_target().lanes
        print(f"| {kind} | {microseconds / whole:.1%} | {rate:.1f} | {rate / peak:.0%} |")


if __name__ == "__main__":
    main()
