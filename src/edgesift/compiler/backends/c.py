"""Compiles a program into an object file with its weights inside, and three functions for C to call:

int32 PREFIX_classify(image, int32 speed, scratch, result)
int32 PREFIX_unfamiliar(image)
int32 PREFIX_where(scratch, result, int32 label, box)
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir

from edgesift.compiler.abi import exit_control
from edgesift.compiler.ir.builder import F32, I8, I32, POINTER, Code, Value
from edgesift.compiler.ir.layout import ALIGNMENT
from edgesift.compiler.kernels.exit_rules import ExitRules
from edgesift.compiler.kernels.familiarity import is_unfamiliar
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.program import Program, build_program, call_classify, find_cell
from edgesift.model import SPEEDS

_EXIT, _CONFIDENCE, _LOGITS = 0, 4, 8
_HELPER_STACK_BYTES = 128
"""For the C compiler's own routines, such as arithmetic on floats."""


@dataclass(frozen=True)
class Library:
    object_file: bytes
    symbols: tuple[str, str, str]
    flash_bytes: int
    scratch_bytes: int
    stack_bytes: int | None


def compile_library(schedule: Schedule, prefix: str) -> Library:
    program, machine = build_program(schedule), schedule.target.library_machine()
    symbols = f"{prefix}_classify", f"{prefix}_unfamiliar", f"{prefix}_where"
    weights = ir.GlobalVariable(program.module, I8, "weights")
    weights.type = POINTER
    _add_classify(program, schedule, weights, symbols[0])
    _add_where(program, schedule, weights, symbols[2])
    code = Code(program.module, symbols[1], I32, [POINTER])
    flag = is_unfamiliar(code, schedule.model, program.weights, weights, code.arguments[0])
    code.ir.ret(code.ir.zext(flag, I32))
    weights.value_type = ir.ArrayType(I8, len(program.weights.data))
    weights.initializer = weights.value_type(program.weights.data)
    weights.linkage, weights.global_constant, weights.align = "internal", True, ALIGNMENT
    object_file = machine.emit_object(program.parsed(machine))
    sections = binding.ObjectFileRef.from_data(object_file).sections()
    kept = (b".text", b".rodata", b".srodata", b".ARM.exidx")
    flash = sum(section.size() for section in sections if (section.name() or b"").startswith(kept))
    stack = None if "linux" in machine.triple else _stack_bytes(program, machine)
    return Library(object_file, symbols, flash, schedule.scratch_bytes + ALIGNMENT, stack)


def _add_classify(program: Program, schedule: Schedule, weights: Value, name: str) -> None:
    model, code = schedule.model, Code(program.module, name, I32, [POINTER, I32, POINTER, POINTER])
    image, speed, memory, result = code.arguments
    with code.ir.if_then(code.ir.icmp_unsigned(">=", speed, I32(len(SPEEDS)))):
        code.ir.ret(I32(-1))
    controls = np.stack([exit_control(model, model.exits(each), stop_early=True) for each in SPEEDS])
    table = program.weights.add(controls)
    control = code.at(weights, table, (code.ir.zext(speed, code.index), controls[0].nbytes))
    scratch, logits = _aligned(code, memory), code.at(result, _LOGITS)
    stage = call_classify(code, program, schedule, (weights, scratch, control, image), logits)
    code.store(stage, code.at(result, _EXIT))
    rules = ExitRules(code, weights, program.weights, len(model.classes))
    for index, each in enumerate(model.stages):
        with code.ir.if_then(code.ir.icmp_signed("==", stage, I32(index))):
            code.store(rules.confidence(each, logits), code.at(result, _CONFIDENCE))
    code.ir.ret(_argmax(code, logits, len(model.classes)))


def _add_where(program: Program, schedule: Schedule, weights: Value, name: str) -> None:
    code = Code(program.module, name, I32, [POINTER, POINTER, I32, POINTER])
    memory, result, label, box = code.arguments
    with code.ir.if_then(code.ir.icmp_unsigned(">=", label, I32(len(schedule.model.classes)))):
        code.ir.ret(I32(0))
    stage, label = code.load(I32, code.at(result, _EXIT)), code.ir.zext(label, code.index)
    for class_map, row, column in find_cell(code, schedule, _aligned(code, memory), stage, label):
        for axis, (spans, place) in enumerate(((class_map.columns, column), (class_map.rows, row))):
            span = code.at(weights, program.weights.add(spans.astype(np.float32)), (place, 8))
            for end in (0, 1):
                code.store(code.load(F32, code.at(span, 4 * end)), code.at(box, 4 * axis + 8 * end))
        code.ir.ret(I32(1))
    code.ir.ret(I32(0))


def _aligned(code: Code, memory: Value) -> Value:
    gap = code.ir.and_(code.ir.neg(code.ir.ptrtoint(memory, code.index)), code.index(ALIGNMENT - 1))
    return code.at(memory, (gap, 1))


def _argmax(code: Code, logits: Value, count: int) -> Value:
    best = {"index": code.index(0), "value": code.load(F32, logits)}
    with code.loop(count, best) as index:
        value = code.load(F32, code.at(logits, (index, 4)))
        wins = code.ir.fcmp_ordered(">", value, best["value"])
        best["index"] = code.ir.select(wins, code.index(index) if count == 1 else index, best["index"])
        best["value"] = code.ir.select(wins, value, best["value"])
    return code.ir.trunc(best["index"], I32)


def _stack_bytes(program: Program, machine: Any) -> int:
    """A bound, from the directives on each frame. The entry calls `classify`, which calls kernels."""
    for function in program.module.functions:
        function.attributes.add("uwtable")
    assembly = machine.emit_assembly(program.parsed(machine))
    kernels, others = [0], 0
    for name, body in re.findall(r"^(\w+):$(.*?)^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL):
        frame = max(map(int, re.findall(r"\.cfi_def_cfa_offset (\d+)", body)), default=0)
        frame += sum(map(int, re.findall(r"\.pad\s+#(\d+)", body)))
        frame += sum(
            (8 if wide else 4) * len(saved.split(","))
            for wide, saved in re.findall(r"\.(v?)save\s+{(.*)}", body)
        )
        if name.startswith("kernel"):
            kernels.append(frame)
        else:
            others += frame
    return others + max(kernels) + _HELPER_STACK_BYTES
