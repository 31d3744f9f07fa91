"""Calling compiled code: its plans, and the code itself as one of Python's built-in functions.

ctypes would spend longer converting the arguments than a small model takes to run.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import binding

from edgesift.compiler.backends.executable_memory import check_executable_memory
from edgesift.compiler.targets import Target
from edgesift.model import Array, Model

RUN, CHECK = "run", "check"
"""run(weights, scratch, plan, pixels, logits, exits) and check(weights, pixels, unfamiliar).

The arrays are contiguous and unchecked, with an image for each entry of the last.
"""

_METH_FASTCALL = 0x80
_PYTHON_SYMBOLS = "PyEval_SaveThread", "PyEval_RestoreThread", "Py_IncRef"
NONE = "edgesift_none"
"""The symbol for Python's None, whose address differs from process to process."""
FIRST, LAST, WANTED, THRESHOLDS = 0, 4, 8, 12
"""Where in a plan each field lies."""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@dataclass(frozen=True)
class Compiled:
    object_file: bytes
    weights: bytes
    scratch_bytes: int

    def function(self, target: Target, name: str = RUN) -> Callable[..., None]:
        check_executable_memory()
        for symbol in _PYTHON_SYMBOLS:
            binding.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value)
        binding.add_symbol(NONE, id(None))
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target.machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(self.object_file))
        engine.finalize_object()
        method = _MethodDef(b"run", engine.get_function_address(name), _METH_FASTCALL, None)
        new_function = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )(("PyCFunction_NewEx", ctypes.pythonapi))
        # The function owns its `self`, which keeps the machine code alive for as long as it can be called.
        function: Callable[..., None] = new_function(
            ctypes.addressof(method), (method, engine, self.object_file), None
        )
        return function


def make_plan(model: Model, exits: Sequence[int], stop_early: bool, stages: range | None = None) -> Array:
    """The `plan` argument: do the work that these exits need, and obey their stop rules if `stop_early`.

    `stages` runs only a part of that work. A later call with the same scratch memory can go on from there.
    """
    stages = stages or range(max(exits) + 1)
    thresholds = [
        stage.stop.level if stage.stop and stop_early and index in exits else np.inf
        for index, stage in enumerate(model.stages)
    ]
    head = np.array([stages[0], stages[-1], sum(1 << index for index in set(exits))], np.int32)
    return np.concatenate([head, np.array(thresholds, np.float32).view(np.int32)])
