"""Compiles a program for this process, with entries that take NumPy's arrays."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from edgesift.compiler.abi import CHECK, LOCATE, NONE, RUN, Compiled
from edgesift.compiler.ir.builder import I8, I32, I64, POINTER, VOID, Code, Index, Value
from edgesift.compiler.kernels.familiarity import is_unfamiliar
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.program import Program, build_program, call_classify, find_cell
from edgesift.model.class_maps import NO_CELL

# NumPy's arrays begin with Python's object header, then `data`, `nd` and `dimensions`: part of its ABI.
_DATA, _RANK, _DIMENSIONS = (
    object.__basicsize__ + field * ctypes.sizeof(ctypes.c_void_p) for field in range(3)
)


def compile_for_python(
    schedule: Schedule, around_calls: Callable[[Code], None] = lambda code: None
) -> Compiled:
    program, machine = build_program(schedule, around_calls), schedule.target.machine()
    model = schedule.model
    image_bytes, logit_bytes = math.prod(model.preprocessing.shape), 4 * len(model.classes)
    with _for_each(program, RUN, 6) as (code, index, arrays):
        weights, scratch, control, pixels, logits, exits = arrays
        arguments = weights, scratch, control, code.at(pixels, (index, image_bytes))
        stage = call_classify(code, program, schedule, arguments, code.at(logits, (index, logit_bytes)))
        code.store(stage, code.at(exits, (index, 4)))
    with _for_each(program, CHECK, 3) as (code, index, (weights, pixels, flags)):
        flag = is_unfamiliar(code, model, program.weights, weights, code.at(pixels, (index, image_bytes)))
        code.store(code.ir.zext(flag, I8), code.at(flags, (index, 1)))
    with _for_each(program, LOCATE, 3) as (code, label, (scratch, exits, cells)):
        cell = code.at(cells, (label, 4))
        code.store(I32(NO_CELL), cell)
        for class_map, row, column in find_cell(code, schedule, scratch, code.load(I32, exits), label):
            code.store(code.ir.trunc(code.sum(code.linear(row, len(class_map.columns)), column), I32), cell)
    object_file = machine.emit_object(program.parsed(machine))
    return Compiled(object_file, bytes(program.weights.data), schedule.scratch_bytes)


@contextmanager
def _for_each(program: Program, name: str, arguments: int) -> Iterator[tuple[Code, Index, list[Value]]]:
    """PyObject *NAME(self, arguments, count), which releases the GIL while it loops over the last array."""
    code = Code(program.module, name, POINTER, [POINTER, POINTER, I64])
    arrays = [code.load(POINTER, code.at(code.arguments[1], 8 * index)) for index in range(arguments)]
    data, count = [code.load(POINTER, code.at(array, _DATA)) for array in arrays], _length(code, arrays[-1])
    thread = code.call("PyEval_SaveThread", POINTER)
    with code.ir.if_then(code.ir.icmp_signed(">", count, I64(0))), code.loop(count) as index:
        yield code, index, data
    code.call("PyEval_RestoreThread", VOID, thread)
    none = program.module.globals.get(NONE) or ir.GlobalVariable(program.module, I8, NONE)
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
