"""A cascade's phases: each member alone, then members and policies together on the reward."""

from dataclasses import dataclass, replace
from functools import partial

from edgesift.calibrate import Goal
from edgesift.calibrate.cost_model import CostModel
from edgesift.learn.engine.loop import Loss
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.base import Method, Setup
from edgesift.learn.methods.cascade.modules import Cascade
from edgesift.learn.methods.cascade.reward import USUAL_COST_WEIGHT, Reward
from edgesift.learn.models.trainables import dummy_int8
from edgesift.model.policy import policy_macs

_TOGETHER_RATE = 0.1


@dataclass
class CascadeTraining(Method):
    setup: Setup
    loss: Loss
    goal: Goal
    together: float
    """A share of the student's epochs."""
    exact: bool

    def later_phases(self) -> list[Phase]:
        phases = []
        for index, member in enumerate(self.setup.networks.members):
            time, side = self.setup.relative_macs(member.macs), min(member.preprocessing.shape[:2])
            phases.append(self.setup.phase(f"member {index}", member.module, self.loss, time, side))
        return [*phases, self._joint_phase()] if self.together else phases

    def _joint_phase(self) -> Phase:
        setup, networks = self.setup, self.setup.networks
        costs = {member.module: setup.relative_macs(member.macs) for member in networks.members}
        costs[networks.student] = 1
        reward, cascade = self._reward(), Cascade(sorted(costs, key=costs.__getitem__), len(networks.classes))
        optimizers = partial(Cascade.optimizers, rate=_TOGETHER_RATE * setup.learning_rate)
        time = self.together * sum(costs.values())
        return Phase("together", lambda: cascade, reward, optimizers, [reward], time, self.together)

    def _reward(self) -> Reward:
        goal, model = self.goal, replace(self.setup.networks, heads=[]).with_random_weights()
        is_timed = goal.cost == "time" or goal.profile
        prices = CostModel.of(dummy_int8(model, self.setup.splits) if is_timed else model, goal)
        whole = float(prices.alone(model)[-1])
        return Reward(
            (prices.spent(model, range(len(model.stages)), policy_macs(len(model.classes))) / whole).tolist(),
            USUAL_COST_WEIGHT if goal.cost_weight == "auto" else goal.cost_weight,
            None if goal.budget == "auto" else goal.budget / whole,
            self.exact,
        )
