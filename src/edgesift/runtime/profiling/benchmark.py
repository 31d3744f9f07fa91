"""The benchmark timer, which measures edgesift and its baselines in the same way."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from edgesift.model import Array, Speed
from edgesift.runtime.classifier import Classifier

Workload = tuple[Callable[[Any], object], Sequence[Any]]
"""A call, and the inputs to give it one at a time."""

Clock = Callable[[], float]

_ROUNDS = 15


def latency_us(classifier: Classifier, pixels: Array, speed: Speed = "auto", seconds: float = 1.0) -> float:
    """The mean time of `run` on these images (N, H, W, C), one at a time."""
    # Linux counts a thread's own time finely, and that leaves out the turns of other programs.
    clock = time.thread_time if sys.platform == "linux" else time.perf_counter
    workload = partial(classifier.run, speed=speed), list(pixels)
    return race({"edgesift": workload}, seconds, clock)["edgesift"]


def race(
    workloads: Mapping[str, Workload], seconds: float = 1.0, clock: Clock = time.perf_counter
) -> dict[str, float]:
    """Microseconds a call, with about `seconds` spent on each workload.

    The workloads take turns, so that a busy moment hurts them alike, and each reports its median round. A
    round goes through all of the inputs, since early exits make some images cheaper than others.
    """
    passes = {}
    for name, workload in workloads.items():
        _time(workload, 1, clock)
        passes[name] = max(1, round(seconds / _ROUNDS / _time(workload, 1, clock)))
    rounds: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(_ROUNDS):
        for name, (call, inputs) in workloads.items():
            call(inputs[0])  # The previous workload pushed this one's weights out of the cache.
            rounds[name].append(_time((call, inputs), passes[name], clock) / passes[name] / len(inputs))
    return {name: 1e6 * statistics.median(times) for name, times in rounds.items()}


def _time(workload: Workload, passes: int, clock: Clock) -> float:
    call, inputs = workload
    repeated = list(inputs) * passes
    start = clock()
    for value in repeated:
        call(value)
    return clock() - start
