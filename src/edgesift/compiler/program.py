"""The whole model as one function:

    int32 classify(weights, scratch, control, image)

It returns the stage that answered, and each stage that ran leaves its logits and any class map in the
scratch memory.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir

from edgesift.compiler.abi import FIRST, LAST, THRESHOLDS, WANTED
from edgesift.compiler.ir.builder import F32, I32, POINTER, VOID, Code, Index, Value
from edgesift.compiler.ir.layout import Constants
from edgesift.compiler.kernels.base import Kernel
from edgesift.compiler.kernels.copy import ImageKernel, copy
from edgesift.compiler.kernels.exit_rules import ExitRules
from edgesift.compiler.kernels.resize import ResizeKernel
from edgesift.compiler.kernels.strongest_cell import strongest_cell
from edgesift.compiler.passes.schedule import Call, Schedule
from edgesift.model.class_maps import ClassMap


@dataclass(frozen=True)
class Program:
    module: Any
    classify: Any
    weights: Constants

    def parsed(self, machine: Any) -> Any:
        """As LLVM's own module, for that code generator."""
        module = binding.parse_assembly(str(self.module))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        return module


def build_program(schedule: Schedule, around_calls: Callable[[Code], None] = lambda code: None) -> Program:
    """`around_calls` can add code before and after each kernel, to time it."""
    module, weights = ir.Module(), Constants()
    module.triple, module.data_layout = schedule.target.triple, schedule.target.data_layout
    code = Code(module, "classify", I32, [POINTER] * 4)
    code.function.linkage = "internal"
    constants, scratch, control, image = code.arguments
    first, last, wanted = (code.load(I32, code.at(control, field)) for field in (FIRST, LAST, WANTED))
    functions: dict[Kernel, Any] = {}
    model = schedule.model
    rules = ExitRules(code, constants, weights, len(model.classes))

    def emit(call: Call) -> None:
        arguments = [code.at(constants, weights.add(np.frombuffer(call.constants.data, np.uint8)))]
        arguments += [code.at(scratch, address) for address in schedule.addresses(call)]
        arguments += [image] if isinstance(call.kernel, ImageKernel | ResizeKernel) else []
        if call.kernel not in functions:
            functions[call.kernel] = _function(module, f"kernel{len(functions)}", call.kernel, len(arguments))
        with code.ir.if_then(code.ir.icmp_unsigned("!=", code.ir.and_(wanted, I32(call.needed_by)), I32(0))):
            around_calls(code)
            code.ir.call(functions[call.kernel], arguments)
            around_calls(code)

    def return_if(condition: Value, index: int) -> None:
        with code.ir.if_then(condition):
            code.ir.ret(I32(index))

    for index, stage in enumerate(model.stages):
        with code.ir.if_then(code.ir.icmp_signed("<=", first, I32(index))):
            for call in schedule.calls:
                if call.stage == index:
                    emit(call)
            if stage is not model.stages[-1]:
                return_if(code.ir.icmp_signed("==", last, I32(index)), index)
                threshold = code.load(F32, code.at(control, THRESHOLDS + 4 * index))
                with code.ir.if_then(code.ir.fcmp_ordered("<", threshold, F32(np.inf))):
                    score = rules.exit_score(stage, code.at(scratch, schedule.logits_address(index)))
                    return_if(code.ir.fcmp_ordered(">=", score, threshold), index)
    code.ir.ret(I32(len(model.stages) - 1))
    return Program(module, code.function, weights)


def call_classify(
    code: Code, program: Program, schedule: Schedule, arguments: Sequence[Value], logits: Value
) -> Value:
    """Call `classify`, copy out the logits of the stage that answered, and give that stage."""
    stage, address = code.ir.call(program.classify, arguments), code.index(schedule.logits_address(0))
    for later in range(1, len(schedule.model.stages)):
        is_later = code.ir.icmp_signed("==", stage, I32(later))
        address = code.ir.select(is_later, code.index(schedule.logits_address(later)), address)
    copy(code, logits, code.at(arguments[1], (address, 1)), 4 * len(schedule.model.classes))
    return stage


def find_cell(
    code: Code, schedule: Schedule, scratch: Value, stage: Value, label: Index
) -> Iterator[tuple[ClassMap, Value, Value]]:
    """After `classify`, the map, row and column of a class's strongest cell at a stage that ran.

    What the caller emits for an item runs only for that item's stage, and never for the background.
    """
    background = schedule.model.background_index
    for index, class_map in enumerate(schedule.class_maps):
        if class_map:
            is_found = code.ir.icmp_signed("==", stage, I32(index))
            if background is not None:
                is_found = code.ir.and_(is_found, code.ir.icmp_signed("!=", label, code.index(background)))
            with code.ir.if_then(is_found):
                address, layout = schedule.result(class_map.tensor)
                yield class_map, *strongest_cell(code, layout, code.at(scratch, address), label)


def _function(module: Any, name: str, kernel: Kernel, pointers: int) -> Any:
    code = Code(module, name, VOID, [POINTER] * pointers)
    code.function.linkage = "internal"
    code.arguments[1].add_attribute("noalias")
    kernel.emit(code)
    code.ir.ret_void()
    return code.function
