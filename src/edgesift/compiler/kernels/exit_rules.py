"""Early-exit rules: softmax confidence and the policy MLP, step for step as in `Stage` and `Policy`."""

from edgesift.compiler.ir.builder import F32, I32, I64, POINTER, Code, Value, vector
from edgesift.compiler.ir.layout import Constants
from edgesift.model import Policy, Stage
from edgesift.model.stage import EXP_TABLE


class ExitRules:
    """Emits into a function whose `constants` argument points at `weights`."""

    def __init__(self, code: Code, constants: Value, weights: Constants, classes: int) -> None:
        self._code, self._constants, self._weights, self._classes = code, constants, weights, classes
        self._table: int | None = None

    def exit_score(self, stage: Stage, logits: Value) -> Value:
        """What the stage's rule compares with its level."""
        policy = stage.asked_policy
        return self._score(stage, policy, logits) if policy else self.confidence(stage, logits)

    def confidence(self, stage: Stage, logits: Value) -> Value:
        return self._code.ir.fdiv(F32(float(EXP_TABLE[0])), self._top_and_total(stage, logits)[1])

    def _top_and_total(self, stage: Stage, logits: Value) -> tuple[Value, Value]:
        code = self._code
        state = {"top": code.load(F32, logits)}
        with code.loop(self._classes, state) as index:
            state["top"] = code.maximum(code.load(F32, code.at(logits, (index, 4))), state["top"])
        top, state = state["top"], {"total": I64(0)}
        with code.loop(self._classes, state) as index:
            weight = self._exp(stage, top, code.at(logits, (index, 4)))
            state["total"] = code.ir.add(state["total"], code.ir.zext(weight, I64))
        return top, code.ir.sitofp(state["total"], F32)

    def _score(self, stage: Stage, policy: Policy, logits: Value) -> Value:
        code, (top, total) = self._code, self._top_and_total(stage, logits)
        weights, bias = self._at(policy, 0)
        state = {"sums": code.load(vector(F32, policy.biases[0].size), bias), "top": F32(0)}
        with code.loop(self._classes, state) as index:
            weight = code.ir.sitofp(self._exp(stage, top, code.at(logits, (index, 4))), F32)
            probability = code.ir.fdiv(weight, total)
            state["sums"] = self._add_row(state["sums"], probability, weights, index)
            state["top"] = code.maximum(probability, state["top"])
        return self._later_layers(policy, self._add_row(state["sums"], state["top"], weights, self._classes))

    def _exp(self, stage: Stage, top: Value, logit: Value) -> Value:
        code = self._code
        if self._table is None:
            self._table = self._weights.add(EXP_TABLE.astype("int32"))
        gap = code.ir.fsub(top, code.load(F32, logit))
        steps = code.ir.fadd(code.ir.fmul(gap, F32(float(stage.steps_per_logit))), F32(0.5))
        # The clamp also turns a NaN from a float layer into a place inside the table.
        place = code.ir.fptosi(code.minimum(steps, F32(len(EXP_TABLE) - 1)), code.index)
        return code.load(I32, code.at(self._constants, self._table, (place, 4)))

    def _later_layers(self, policy: Policy, sums: Value) -> Value:
        code = self._code
        for layer in range(1, len(policy.weights)):
            with code.ir.goto_entry_block():
                values = code.ir.alloca(F32, sums.type.count)
            values.type = POINTER
            code.store(code.maximum(sums, sums.type(None)), values)
            weights, bias = self._at(policy, layer)
            state = {"sums": code.load(vector(F32, policy.biases[layer].size), bias)}
            with code.loop(sums.type.count, state) as index:
                value = code.load(F32, code.at(values, (index, 4)))
                state["sums"] = self._add_row(state["sums"], value, weights, index)
            sums = state["sums"]
        return code.ir.extract_element(sums, I32(0))

    def _at(self, policy: Policy, layer: int) -> list[Value]:
        arrays = policy.weights[layer], policy.biases[layer]
        return [self._code.at(self._constants, self._weights.add(array)) for array in arrays]

    def _add_row(self, sums: Value, value: Value, weights: Value, row: Value | int) -> Value:
        code, units = self._code, sums.type.count
        factors = code.load(sums.type, code.at(weights, (row, 4 * units)))
        return code.ir.fadd(sums, code.ir.fmul(code.splat(value, units), factors))
