"""How a method joins a recipe: it adds phases round the student's, or edits that one."""

from dataclasses import dataclass
from functools import partial

from torch import nn

from edgesift.images import Splits
from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.augmentation_schedules import SmallImagesFirst, WarpUntil
from edgesift.learn.engine.loop import Callback, Loss
from edgesift.learn.engine.losses import CrossEntropy
from edgesift.learn.engine.optimizers import default_optimizers
from edgesift.learn.engine.phase import Phase
from edgesift.learn.models.blocks import takes_any_size
from edgesift.learn.models.trainables import Trainables
from edgesift.learn.nn.macs import total_macs

_SMALLEST_SIDE_TO_SHRINK = 24


class Method:
    """Override any of these."""

    def earlier_phases(self) -> list[Phase]:
        return []

    def edit(self, student: Phase) -> Phase:
        return student

    def later_phases(self) -> list[Phase]:
        return []

    def result(self, networks: Trainables) -> Trainables:
        """After all phases: the networks, with whatever this method chose as it ran."""
        return networks


@dataclass(frozen=True)
class Setup:
    """What all methods of a run are given."""

    networks: Trainables
    splits: Splits
    batches: Batches
    label_loss: CrossEntropy
    learning_rate: float
    warp: float
    light: float
    small_images_first: float

    def relative_macs(self, macs: int) -> float:
        return macs / total_macs(self.networks.student, self.networks.shape)

    def phase(self, name: str, module: nn.Module, loss: Loss, time: float = 1, side: int = 0) -> Phase:
        """Trains a whole network, with augmentation. `side` is its input's, if less than the student's."""
        schedules: list[Callback] = [WarpUntil(self.warp, light=self.light)]
        if (side or min(self.networks.shape[:2])) >= _SMALLEST_SIDE_TO_SHRINK and takes_any_size(module):
            schedules.append(SmallImagesFirst(self.small_images_first))
        optimizers = partial(default_optimizers, rate=self.learning_rate)
        return Phase(name, lambda: module, loss, optimizers, schedules, time)
