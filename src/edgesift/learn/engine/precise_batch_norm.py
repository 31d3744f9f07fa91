"""Precise batch norm (Wu and Johnson, 2021): statistics estimated anew from the finished weights."""

from dataclasses import dataclass

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from edgesift.learn.engine.loop import Callback, Run


@dataclass
class PreciseBatchNorm(Callback):
    """For runs too short for the moving averages to settle, after which a network can answer at random."""

    batches: int = 8
    up_to_steps: int = 200

    def on_end(self, run: Run) -> None:
        learning = (each for each in run.module.modules() if each.training)
        norms = {each: each.momentum for each in learning if isinstance(each, _BatchNorm)}
        if run.progress < 1 or run.step > self.up_to_steps or not norms:
            return
        with torch.no_grad():
            for count in range(1, self.batches + 1):
                for norm in norms:
                    norm.momentum = 1 / count
                run.module(run.batches.at(run.step + count).images)
        for norm, momentum in norms.items():
            norm.momentum = momentum
