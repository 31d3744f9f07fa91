"""Compiles a program for this process, with an entry that takes NumPy's arrays."""

import ctypes
import math
from collections.abc import Callable

from llvmlite import ir

from edgesift.compiler.calling import NONE, Compiled
from edgesift.compiler.code import I8, I32, I64, POINTER, VOID, Code, Value
from edgesift.compiler.program import Program, answer, build_program
from edgesift.compiler.schedule import Schedule

# NumPy's arrays begin with Python's object header, then `data`, `nd` and `dimensions`: part of its ABI.
_DATA, _RANK, _DIMENSIONS = (
    object.__basicsize__ + field * ctypes.sizeof(ctypes.c_void_p) for field in range(3)
)


def compile_for_python(
    schedule: Schedule, around_calls: Callable[[Code], None] = lambda code: None
) -> Compiled:
    program, machine = build_program(schedule, around_calls), schedule.target.machine()
    _add_entry(program, schedule)
    return Compiled(
        machine.emit_object(program.parsed(machine)), bytes(program.weights.data), schedule.scratch_bytes
    )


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

    thread = code.call("PyEval_SaveThread", POINTER)
    with code.ir.if_then(code.ir.icmp_signed(">", count, I64(0))), code.loop(count) as index:
        arguments = weights, scratch, plan, code.at(pixels, (index, image_bytes))
        stage = answer(code, program, schedule, arguments, code.at(logits, (index, logit_bytes)))
        code.store(stage, code.at(exits, (index, 4)))
    code.call("PyEval_RestoreThread", VOID, thread)
    none = ir.GlobalVariable(program.module, I8, NONE)
    none.type = POINTER
    code.call("Py_IncRef", VOID, none)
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
