"""Compiles a program in memory and gives it to Python as a built-in function.

ctypes would spend longer converting the arguments than a small model takes to run.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import binding

from edgesift.compiler.code import I32, I64, POINTER, VOID, Code, Value
from edgesift.compiler.program import Program, answer
from edgesift.compiler.schedule import Schedule
from edgesift.model import Array

BatchCall: TypeAlias = Callable[[Array, Array, Array, Array, Array, Array], None]
"""(weights, scratch, plan, pixels, logits, exits): contiguous and unchecked; an image for each exit."""

_METH_FASTCALL = 0x80
# NumPy's arrays begin with Python's object header, then `data`, `nd` and `dimensions`: part of its ABI.
_DATA, _RANK, _DIMENSIONS = (
    object.__basicsize__ + field * ctypes.sizeof(ctypes.c_void_p) for field in range(3)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def compile_for_python(program: Program, schedule: Schedule) -> BatchCall:
    _add_entry(program, schedule)
    machine = schedule.target.machine()
    engine = binding.create_mcjit_compiler(program.parsed(machine), machine)
    engine.finalize_object()
    method = _MethodDef(b"run", engine.get_function_address("run"), _METH_FASTCALL, None)
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    # The function owns its `self`, which keeps the machine code alive for as long as it can be called.
    function: BatchCall = new_function(ctypes.addressof(method), (method, engine), None)
    return function


def _add_entry(program: Program, schedule: Schedule) -> None:
    """PyObject *run(self, arguments, count), which lets go of the GIL while it works."""
    model = schedule.model
    code = Code(program.module, "run", POINTER, [POINTER, POINTER, I64])
    arrays = [code.load(POINTER, code.at(code.arguments[1], 8 * index)) for index in range(6)]
    weights, scratch, plan, pixels, logits, exits = (
        code.load(POINTER, code.at(array, _DATA)) for array in arrays
    )
    count = _length(code, arrays[-1])
    image_bytes, logit_bytes = math.prod(model.preprocessing.shape), 4 * len(model.classes)

    thread = _call_python(code, "PyEval_SaveThread", POINTER)
    with code.ir.if_then(code.ir.icmp_signed(">", count, I64(0))), code.loop(count) as index:
        arguments = weights, scratch, plan, code.at(pixels, (index, image_bytes))
        stage = answer(code, program, schedule, arguments, code.at(logits, (index, logit_bytes)))
        code.store(stage, code.at(exits, (index, 4)))
    _call_python(code, "PyEval_RestoreThread", VOID, thread)
    none = I64(id(None)).inttoptr(POINTER)
    _call_python(code, "Py_IncRef", VOID, none)
    code.ir.ret(none)


def _length(code: Code, array: Value) -> Value:
    """Of an array with one axis, or 1 for an array with none."""
    before = code.ir.block
    with code.ir.if_then(code.ir.icmp_signed("!=", code.load(I32, code.at(array, _RANK)), I32(0))):
        block, length = code.ir.block, code.load(I64, code.load(POINTER, code.at(array, _DIMENSIONS)))
    result = code.ir.phi(I64)
    result.add_incoming(I64(1), before)
    result.add_incoming(length, block)
    return result


def _call_python(code: Code, name: str, returns: Any, *arguments: Value) -> Value:
    binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    return code.call(name, returns, *arguments)
