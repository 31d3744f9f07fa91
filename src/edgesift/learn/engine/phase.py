"""Running a job's phases in turn, each one call of `fit`, within its time or its epochs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.optim import Optimizer

from edgesift.learn.data.loader import Batches
from edgesift.learn.engine.checkpoint import Checkpoint, Resume
from edgesift.learn.engine.loop import Callback, Epochs, Loss, Seconds, fit
from edgesift.learn.engine.precise_batch_norm import PreciseBatchNorm
from edgesift.learn.engine.progress import ProgressBar
from edgesift.learn.nn.device import place

_LEAST_SECONDS = 5


@dataclass(frozen=True)
class Phase:
    name: str
    module: Callable[[], nn.Module]
    """Called when the phase begins, since what it trains may depend on the phases before it."""
    loss: Loss
    optimizers: Callable[[Any], Sequence[Optimizer]]
    callbacks: Sequence[Callback] = ()
    time: float = 1.0
    """Against the student's, like `epochs`."""
    epochs: float = 1.0
    warm_up: float = 0.0


def run_phases(
    phases: list[Phase], batches: Batches, checkpoint: Checkpoint, length: Epochs | Seconds
) -> dict[str, float]:
    """Train the phases in turn, for the student's epochs or the seconds of all. Returns each one's epochs."""
    deadline = time.monotonic() + length.count
    # A head needs some hundreds of steps however short the run is, so there it gets a larger share.
    least = min(0.15, _LEAST_SECONDS / length.count)
    to_go = [max(phase.time, least) * (1 - checkpoint.progress(phase.name)) for phase in phases]
    epochs = {}
    for index, phase in enumerate(phases):
        module = phase.module()
        callbacks = [
            Resume(checkpoint, phase.name),
            ProgressBar(phase.name),
            *phase.callbacks,
            PreciseBatchNorm(),
        ]
        own: Epochs | Seconds = Epochs(length.count * phase.epochs)
        if isinstance(length, Seconds):
            # However late it is, a phase gets half of its time: an untrained exit would answer at random.
            share = to_go[index] and to_go[index] / sum(to_go[index:])
            fair = to_go[index] and length.count * to_go[index] / sum(to_go) / 2
            own = Seconds(max(share * (deadline - time.monotonic()), fair), length.most_epochs * phase.epochs)
        place(module, batches.device)  # Before a fused optimiser looks at where the weights lie.
        run = fit(module, batches, phase.loss, own, callbacks, phase.optimizers(module), phase.warm_up)
        epochs[phase.name] = round(run.step / batches.per_epoch, 1)
    return epochs
