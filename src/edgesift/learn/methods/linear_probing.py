"""Linear probing, then fine-tuning (LP-FT: Kumar and others, 2022), for a dense head.

One camera's frames are too few and too alike to learn features from. A new head's first gradients, or batch
norm's statistics of that one scene, would wreck the pretrained ones. So the head is fitted first, to frozen
features, and the statistics never change.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn
from torch.optim import AdamW, Optimizer

from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.loop import Callback, Run
from edgesift.learn.engine.phase import Phase
from edgesift.learn.methods.base import Method
from edgesift.learn.models.blocks import classifier_of
from edgesift.learn.models.cells import FeaturePyramid
from edgesift.learn.nn.linear_probe import Projection, fit_probe, load_into
from edgesift.learn.nn.surgery import NORMS

_MOST_PIXELS = 1200 * 256 * 256
_HEAD_RATE = 5
"""Times that of the backbone."""


def probe_head(student: nn.Sequential, batches: Batches, background: int | None) -> None:
    """Set the pyramid to the coarse map's principal components, and the classifier to a probe on them."""
    pyramid, images = student[-2], batches.images
    assert isinstance(pyramid, FeaturePyramid)
    height, width, _ = batches.shape
    images = images.labelled().spread(_MOST_PIXELS // (height * width))
    features = batches.outputs(nn.Sequential(*student[:-2], pyramid.coarse_blocks), images).flatten(1, 2)
    projection = Projection.fit(features, pyramid.from_coarse.out_channels)
    load_into(pyramid.from_coarse, torch.vstack([projection.axes, -projection.mean @ projection.axes]))
    load_into(classifier_of(student), fit_probe(projection(features), images, background))


@dataclass
class GentleFineTuning(Method):
    student: nn.Sequential
    rate: float

    def edit(self, student: Phase) -> Phase:
        callbacks = [*student.callbacks, _FrozenBatchNorm()]
        return replace(student, callbacks=callbacks, optimizers=partial(_optimizers, self.student, self.rate))


class _FrozenBatchNorm(Callback):
    def on_start(self, run: Run) -> None:
        for layer in run.module.modules():
            if isinstance(layer, NORMS):
                layer.eval()


def _optimizers(student: nn.Sequential, rate: float, module: nn.Module) -> list[Optimizer]:
    backbone = set(student[:-1].parameters())
    groups = [
        {"params": [each for each in module.parameters() if each in backbone], "lr": rate},
        {"params": [each for each in module.parameters() if each not in backbone], "lr": _HEAD_RATE * rate},
    ]
    return [AdamW(groups, fused=True)]
