"""The per-layer profiler."""

import ctypes
import time

import numpy as np
from llvmlite import ir

from edgesift.compiler.ir.builder import I64, VOID, Code
from edgesift.compiler.targets import host_target
from edgesift.model import Array
from edgesift.runtime.classifier import Classifier
from edgesift.runtime.native import Native

_RUNS = 50


def time_layers(classifier: Classifier, pixels: Array) -> dict[str, float]:
    """Median microseconds in each kernel on one image, by the name of its first op, over all stages.

    This compiles the model again with a clock reading before and after each kernel.
    """
    from edgesift.compiler.backends.cpython import compile_for_python
    from edgesift.compiler.passes.schedule import Schedule

    readings: list[int] = []
    read_clock = ctypes.CFUNCTYPE(None)(lambda: readings.append(time.perf_counter_ns()))

    def tick(code: Code) -> None:
        address = I64(ctypes.cast(read_clock, ctypes.c_void_p).value)
        code.ir.call(code.ir.inttoptr(address, ir.FunctionType(VOID, []).as_pointer()), [])

    model = classifier.model
    schedule = Schedule(model, host_target(None if classifier.target == "reference" else classifier.target))
    native = Native(model, compile_for_python(schedule, tick), schedule.target)
    pixels = classifier.preprocess(pixels)
    for _ in range(_RUNS):
        list(native.stages(pixels, tuple(range(len(model.stages)))))
    gaps = np.median(np.diff(np.reshape(readings, (_RUNS, -1))), axis=0) / 1000
    # Nothing runs between one kernel's last reading and the next one's first: that is a reading's own cost.
    spent = np.maximum(gaps[::2] - np.median(gaps[1::2]), 0)
    times: dict[str, float] = {}
    for call, microseconds in zip(schedule.calls, spent.tolist(), strict=True):
        times[call.layer] = times.get(call.layer, 0) + microseconds
    return times
