"""The stop rule's arithmetic, step for step as in `Stage.confidence`."""

from edgesift.compiler.code import F32, I32, I64, Code, Value
from edgesift.model import Stage
from edgesift.model.stage import EXP_TABLE


def confidence(code: Code, stage: Stage, logits: Value, classes: int, table: Value) -> Value:
    state = {"top": code.load(F32, logits)}
    with code.loop(classes, state) as index:
        state["top"] = code.maximum(code.load(F32, code.at(logits, (index, 4))), state["top"])
    top, state = state["top"], {"total": I64(0)}
    with code.loop(classes, state) as index:
        gap = code.ir.fsub(top, code.load(F32, code.at(logits, (index, 4))))
        steps = code.ir.fadd(code.ir.fmul(gap, F32(float(stage.steps_per_logit))), F32(0.5))
        # The clamp also turns a NaN from a float layer into a place inside the table.
        place = code.ir.fptosi(code.minimum(steps, F32(len(EXP_TABLE) - 1)), I64)
        state["total"] = code.ir.add(
            state["total"], code.ir.zext(code.load(I32, code.at(table, (place, 4))), I64)
        )
    return code.ir.fdiv(F32(float(EXP_TABLE[0])), code.ir.sitofp(state["total"], F32))
