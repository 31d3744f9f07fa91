"""Compiled code with the memory that it runs in."""

from collections.abc import Callable, Sequence

import numpy as np

from edgesift.compiler.code import Code
from edgesift.compiler.jit import compile_for_python
from edgesift.compiler.layout import ALIGNMENT
from edgesift.compiler.program import build_program, make_plan
from edgesift.compiler.schedule import Schedule
from edgesift.model import SPEEDS, Array, Speed


class Native:
    """Trusts its caller to pass contiguous arrays of the right shapes."""

    def __init__(self, schedule: Schedule, around_calls: Callable[[Code], None] = lambda code: None) -> None:
        model, program = schedule.model, build_program(schedule, around_calls)
        self._model = model
        self._call = compile_for_python(program, schedule)
        self._weights = _aligned(len(program.weights))
        self._weights[:] = np.frombuffer(program.weights, np.uint8)
        self._plans = {speed: make_plan(model, model.exits(speed), stop_early=True) for speed in SPEEDS}
        self._logits = [schedule.logits_address(index) for index in range(len(model.stages))]
        self._scratch_bytes = schedule.scratch_bytes
        # Each call borrows a block. A list's pop and append are atomic, so no lock is needed.
        self._idle_scratch: list[Array] = []

    def run(self, pixels: Array, logits: Array, exits: Array, speed: Speed) -> None:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self._scratch_bytes)
        self._call(self._weights, scratch, self._plans[speed], pixels, logits, exits)
        self._idle_scratch.append(scratch)

    def logits_at(self, pixels: Array, exits: Sequence[int]) -> dict[int, Array]:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self._scratch_bytes)
        classes = len(self._model.classes)
        plan = make_plan(self._model, exits, stop_early=False)
        self._call(
            self._weights, scratch, plan, pixels, np.empty(classes, np.float32), np.empty((), np.int32)
        )
        logits = {
            index: np.frombuffer(scratch, np.float32, classes, self._logits[index]).copy() for index in exits
        }
        self._idle_scratch.append(scratch)
        return logits


def _aligned(size: int) -> Array:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
