"""Runs compiled code, with its weights and a pool of scratch memory."""

from collections.abc import Generator
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from edgesift.compiler.abi import CHECK, LOCATE, RUN, Compiled, exit_control
from edgesift.compiler.ir.layout import ALIGNMENT
from edgesift.compiler.targets import Target
from edgesift.model import SPEEDS, Array, Model, Speed
from edgesift.runtime.loader import load_functions


class Native:
    """Trusts its caller to pass contiguous arrays of the right shapes."""

    def __init__(self, model: Model, compiled: Compiled, target: Target) -> None:
        self._model = model
        self._call, self._check, self._locate = load_functions(compiled, target, RUN, CHECK, LOCATE)
        self._weights = _aligned(len(compiled.weights))
        self._weights[:] = np.frombuffer(compiled.weights, np.uint8)
        self._controls = {speed: exit_control(model, model.exits(speed), stop_early=True) for speed in SPEEDS}
        self._steps = lru_cache(partial(_controls_by_exit, model))
        self._scratch_bytes = compiled.scratch_bytes
        # Each call borrows a block. A list's pop and append are atomic, so no lock is needed.
        self._idle_scratch: list[Array] = []

    def run(
        self, pixels: Array, logits: Array, exits: Array, speed: Speed, cells: Array | None = None
    ) -> None:
        """`cells` is for one image."""
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self._scratch_bytes)
        self._call(self._weights, scratch, self._controls[speed], pixels, logits, exits)
        if cells is not None:
            self._locate(scratch, exits, cells)
        self._idle_scratch.append(scratch)

    def check(self, pixels: Array, unfamiliar: Array) -> None:
        self._check(self._weights, pixels, unfamiliar)

    def stages(
        self, pixels: Array, exits: tuple[int, ...], cells: Array | None = None
    ) -> Generator[tuple[int, Array], None, None]:
        """`cells` has a row for each of the model's stages, which is filled when that stage is given."""
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self._scratch_bytes)
        try:
            for index, control in zip(exits, self._steps(exits), strict=True):
                logits, stage = np.empty(len(self._model.classes), np.float32), np.empty((), np.int32)
                self._call(self._weights, scratch, control, pixels, logits, stage)
                if cells is not None:
                    self._locate(scratch, stage, cells[index])
                yield index, logits
        finally:
            self._idle_scratch.append(scratch)


def _controls_by_exit(model: Model, exits: tuple[int, ...]) -> list[Array]:
    """For each exit, the control that resumes after the exit before it."""
    return [
        exit_control(model, exits, stop_early=False, stages=range(before + 1, index + 1))
        for before, index in pairwise((-1, *exits))
    ]


def _aligned(size: int) -> Array:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
