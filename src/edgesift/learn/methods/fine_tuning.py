"""Fine-tuning a pretrained student, with its first layers frozen."""

from dataclasses import dataclass, replace
from functools import partial

from edgesift.learn.engine.optimizers import fine_tuning_optimizers
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.base import Method
from edgesift.learn.models.exit_heads import Exit
from edgesift.learn.models.trainables import Trainables
from edgesift.learn.nn.macs import block_costs, nearest_gap

_WARM_UP = 0.05


@dataclass
class FineTuning(Method):
    networks: Trainables
    frozen: float
    """A share of the multiply-adds."""
    rate: float

    def edit(self, student: Phase) -> Phase:
        blocks = self.networks.student
        costs = [macs for macs, _ in block_costs(blocks, self.networks.shape)]
        gap = nearest_gap(costs, self.frozen, range(len(blocks)))
        module = partial(Exit, blocks[:gap], blocks[gap:])
        optimizers = partial(fine_tuning_optimizers, rate=self.rate)
        return replace(student, module=module, optimizers=optimizers, warm_up=_WARM_UP)
