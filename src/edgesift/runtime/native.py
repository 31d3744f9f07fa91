"""Compiled code with the memory that it runs in."""

from collections.abc import Generator
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from edgesift.compiler.backends.abi import CHECK, Compiled, make_plan
from edgesift.compiler.ir.layout import ALIGNMENT
from edgesift.compiler.targets import Target
from edgesift.model import SPEEDS, Array, Model, Speed


class Native:
    """Trusts its caller to pass contiguous arrays of the right shapes."""

    def __init__(self, model: Model, compiled: Compiled, target: Target) -> None:
        self._model = model
        self._call = compiled.function(target)
        self._check = compiled.function(target, CHECK)
        self._weights = _aligned(len(compiled.weights))
        self._weights[:] = np.frombuffer(compiled.weights, np.uint8)
        self._plans = {speed: make_plan(model, model.exits(speed), stop_early=True) for speed in SPEEDS}
        self._steps = lru_cache(partial(_plans_by_exit, model))
        self._scratch_bytes = compiled.scratch_bytes
        # Each call borrows a block. A list's pop and append are atomic, so no lock is needed.
        self._idle_scratch: list[Array] = []

    def run(self, pixels: Array, logits: Array, exits: Array, speed: Speed) -> None:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self._scratch_bytes)
        self._call(self._weights, scratch, self._plans[speed], pixels, logits, exits)
        self._idle_scratch.append(scratch)

    def check(self, pixels: Array, unfamiliar: Array) -> None:
        self._check(self._weights, pixels, unfamiliar)

    def stages(self, pixels: Array, exits: tuple[int, ...]) -> Generator[tuple[int, Array], None, None]:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self._scratch_bytes)
        try:
            for index, plan in zip(exits, self._steps(exits), strict=True):
                logits = np.empty(len(self._model.classes), np.float32)
                self._call(self._weights, scratch, plan, pixels, logits, np.empty((), np.int32))
                yield index, logits
        finally:
            self._idle_scratch.append(scratch)


def _plans_by_exit(model: Model, exits: tuple[int, ...]) -> list[Array]:
    """Plans that each go on from the last to the next exit."""
    return [
        make_plan(model, exits, stop_early=False, stages=range(before + 1, index + 1))
        for before, index in pairwise((-1, *exits))
    ]


def _aligned(size: int) -> Array:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
