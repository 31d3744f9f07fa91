"""What grow-and-prune does to the student's phase, and whether it met its target."""

from dataclasses import dataclass, field, replace
from functools import partial

from edgesift.calibrate import Precision
from edgesift.calibrate.mixed_precision import quantizer_for
from edgesift.errors import EdgesiftError
from edgesift.learn.engine.augmentation_schedules import SmallImagesFirst
from edgesift.learn.engine.optimizers import sparse_optimizers
from edgesift.learn.engine.phase import Phase
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.base import Method, Setup
from edgesift.learn.methods.grow_prune.callback import GrowAndPrune
from edgesift.learn.methods.grow_prune.masked_network import Chain
from edgesift.learn.models.trainables import Trainables
from edgesift.model import Model, costs
from edgesift.runtime import evaluate, load


@dataclass
class SparseTraining(Method):
    setup: Setup
    precision: Precision
    accuracy: float
    max_parameters: int | None
    seed_shares: tuple[float, float]
    """Of the student's width, and of its connections."""
    partial_area: float
    _callback: GrowAndPrune = field(init=False)

    def edit(self, student: Phase) -> Phase:
        """Makes the untrained network a seed."""
        networks, validation = self.setup.networks, self.setup.splits.validation
        chain = Chain(networks.student, networks.shape, with_areas=self.partial_area > 0)
        most = self.max_parameters or chain.parameters
        chain.make_seed(*self.seed_shares)
        if chain.parameters > most:
            raise EdgesiftError(
                f"the seed has {chain.parameters:,} parameters, over max_parameters of {most:,}: "
                "raise that, or lower seed_width or seed_density"
            )
        self._callback = GrowAndPrune(
            chain,
            validation,
            student.loss,
            self.accuracy,
            most,
            self.partial_area,
            self._is_accurate_as_saved,
        )
        # Each round is validated on images of the full size.
        callbacks = [each for each in student.callbacks if not isinstance(each, SmallImagesFirst)]
        optimizers = partial(sparse_optimizers, rate=self.setup.learning_rate)
        return replace(student, callbacks=[*callbacks, self._callback], optimizers=optimizers)

    def result(self, networks: Trainables) -> Trainables:
        return replace(networks, rounds=self._callback.rounds)

    def _is_accurate_as_saved(self) -> bool:
        model = self.setup.networks.student_with([])
        if self.precision != "float":
            model = quantizer_for(model, self.setup.splits).quantize()
        return evaluate(load(model), self.setup.splits.validation).accuracy >= self.accuracy


def with_verdict(model: Model, target: float, accuracy: float) -> Model:
    """Say and note whether a saved model, of this accuracy on validation images, met the target."""
    size = costs.parameters(model.ops_for([len(model.stages) - 1]))
    found = f"{accuracy:.2%} on validation images with {size:,} parameters"
    verdict = f"met {target:.2%}: {found}"
    if accuracy < target:
        verdict = f"missed {target:.2%}: the best network has {found}; train longer or let it grow more"
    note(verdict)
    return replace(model, notes={**model.notes, "target": verdict})
