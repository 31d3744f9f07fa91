"""What each kind of teacher adds to a run."""

from dataclasses import dataclass, replace

from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.engine.loop import Loss
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.base import Method, Setup
from edgesift.learn.methods.distillation.dense import DenseDistillation, DenseRegressor
from edgesift.learn.methods.distillation.features import FeatureDistillation, FeatureRegressor
from edgesift.learn.methods.distillation.logits import Distillation
from edgesift.learn.methods.distillation.patches import Patches
from edgesift.learn.methods.distillation.teachers import (
    TWIN,
    SiftFile,
    Teacher,
    TimmFeatures,
    TimmPatches,
    TrainedFirst,
)
from edgesift.learn.models.blocks import classifier_of
from edgesift.learn.nn.linear_probe import fit_probe, fit_regression, load_into
from edgesift.learn.nn.macs import total_macs
from edgesift.runtime import load

_TWIN_TIME = 0.8
_FRAMES_FOR_PROBE, _FRAMES_FOR_REGRESSION = 2000, 200


def distillation(
    setup: Setup, teacher: Teacher | None, temperature: float, alpha: float
) -> tuple[Method, Loss]:
    """The method for this teacher, and the loss on the logits of any network that learns from it."""
    settings = temperature, alpha, setup.label_loss.smoothing
    match teacher:
        case TrainedFirst(name, untrained):
            network = untrained.build(setup.networks.shape, len(setup.networks.classes))
            return TeacherTraining(setup, network, name == TWIN), Distillation(network, *settings)
        case SiftFile(_, model):
            return Method(), Distillation(load(model), *settings)
        case TimmFeatures(_, features):
            return FeatureRegression(setup.networks.student, features), setup.label_loss
        case TimmPatches(_, patches):
            return DenseRegression(setup, patches), setup.label_loss
    return Method(), setup.label_loss


@dataclass
class TeacherTraining(Method):
    setup: Setup
    network: nn.Module
    is_twin: bool

    def earlier_phases(self) -> list[Phase]:
        ratio = self.setup.relative_macs(total_macs(self.network, self.setup.networks.shape))
        # For equal epochs: the student's own are slowed by the teacher's forward pass.
        time = _TWIN_TIME if self.is_twin else ratio / (1 + ratio / 3)
        return [self.setup.phase("teacher", self.network, self.setup.label_loss, time)]


@dataclass
class FeatureRegression(Method):
    network: nn.Sequential
    features: Tensor

    def edit(self, student: Phase) -> Phase:
        regressor = FeatureRegressor(student.module(), classifier_of(self.network), self.features.shape[1])
        return replace(
            student, module=lambda: regressor, loss=FeatureDistillation(student.loss, self.features)
        )


@dataclass
class DenseRegression(Method):
    """A linear probe, fitted to the labels, turns the teacher's features into class maps."""

    setup: Setup
    patches: Patches

    def edit(self, student: Phase) -> Phase:
        train, network, covered = self.setup.splits.train, self.setup.networks.student, self.patches.covered
        rows = covered[train.confidence[covered] > 0][:_FRAMES_FOR_PROBE]
        features = self.patches.at(rows).flatten(1, 2)
        probe = fit_probe(features, train.subset(rows), self.setup.label_loss.background)
        regressor = DenseRegressor(student.module(), classifier_of(network), features.shape[2])
        # A regressor that starts right pulls the pretrained layers only where they have something to learn.
        rows = covered[:_FRAMES_FOR_REGRESSION]
        cells = self.setup.batches.outputs(network[:-1], train.subset(rows))
        targets = functional.interpolate(
            self.patches.at(rows).movedim(3, 1), cells.shape[1:3], mode="bilinear"
        )
        load_into(regressor.regressor, fit_regression(cells, targets.movedim(1, 3)))
        loss = DenseDistillation(student.loss, self.patches, probe)
        return replace(student, module=lambda: regressor, loss=loss)
