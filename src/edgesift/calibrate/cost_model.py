"""The cost model: what each stage costs, in MACs or in microseconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from edgesift.calibrate.goal import Goal
from edgesift.errors import EdgesiftError
from edgesift.model import Array, Model, Op, costs
from edgesift.runtime import load, time_layers
from edgesift.runtime.profiling.latency_model import Device


class BudgetError(EdgesiftError):
    """Even the cheapest stage costs more."""


@dataclass(frozen=True)
class CostModel:
    by_op: dict[str, float]
    per_mac: float
    unit: str

    @classmethod
    def in_macs(cls, model: Model, count: Callable[[Model, list[Op]], float] = costs.macs) -> Self:
        return cls({op.name: count(model, [op]) / 1e6 for op in model.ops}, 1e-6, "million MACs")

    @classmethod
    def of(cls, model: Model, goal: Goal) -> Self:
        if goal.profile:
            times = Device.load(Path(goal.profile)).time_layers(model)
        elif goal.cost == "time":
            # The profiler compiles the model itself.
            times = time_layers(load(model, "reference"), np.zeros(model.preprocessing.shape, np.uint8))
        else:
            return cls.in_macs(model, costs.work)
        return cls(times, sum(times.values()) / max(1, costs.work(model, model.ops)), "µs")

    def spent(self, model: Model, exits: Sequence[int], policy_macs: int = 0) -> Array:
        """The cumulative cost at each of these exits, if all are run, with a policy after each."""
        policies: Array = np.minimum(np.arange(len(exits)) + 1, len(exits) - 1) * policy_macs * self.per_mac
        return costs.spent_by_exit(model, exits, self.by_op) + policies

    def alone(self, model: Model) -> Array:
        """What each stage costs when no other is run."""
        return np.concatenate([self.spent(model, [index]) for index in range(len(model.stages))])

    def check_budget(self, model: Model, goal: Goal) -> None:
        lowest = float(self.alone(model).min())
        if goal.budget != "auto" and goal.budget < lowest:
            step = 10 ** np.floor(np.log10(lowest) - 2)
            raise BudgetError(
                f"no stage can meet a budget of {goal.budget:g} {self.unit}: "
                f"the lowest that can be met is {np.ceil(lowest / step) * step:g}"
            )
