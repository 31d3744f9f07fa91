"""The one training loop. A method plugs into it through a loss and callbacks."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch.optim import Optimizer

from edgesift.errors import EdgesiftError
from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.cpu_tuning import fast_arithmetic
from edgesift.learn.engine.distributed import Leader, can_distribute
from edgesift.learn.engine.optimizers import default_optimizers
from edgesift.learn.nn.device import place

Loss: TypeAlias = Callable[[Any, Batch], Tensor]
"""From whatever the module returned for a batch, and the batch, to one number."""

_STEADY_SHARE = 0.2


@dataclass(frozen=True)
class Epochs:
    """A length that gives the same weights every time, for the same seed."""

    count: float


@dataclass(frozen=True)
class Seconds:
    """A length by the clock. A resumed run spreads what is left of its schedule over all of it."""

    count: float
    most_epochs: float = math.inf
    """On a machine quick enough for more, the run ends sooner."""


@dataclass
class Run:
    """What callbacks may read and change."""

    module: nn.Module
    batches: Batches
    optimizers: Sequence[Optimizer]
    step: int = 0
    progress: float = 0.0
    """From 0 to 1. A callback ends the run by setting it to 1."""
    loss: float = math.nan
    memory: dict[str, Any] = field(default_factory=dict)
    """Plain values and tensors that callbacks need again after resuming."""


class Callback:
    """Override any of these. Callbacks are called in the order given to `fit`."""

    def on_start(self, run: Run) -> None: ...

    def before_step(self, run: Run) -> None: ...

    def after_backward(self, run: Run) -> None: ...

    def after_step(self, run: Run) -> None: ...

    def on_end(self, run: Run) -> None:
        """Called even after an error or Ctrl-C, when `run.progress` is below 1."""


def fit(
    module: nn.Module,
    batches: Batches,
    loss: Loss,
    length: Epochs | Seconds,
    callbacks: Sequence[Callback] = (),
    optimizers: Sequence[Optimizer] | None = None,
    warm_up: float = 0.0,
    distributed: bool = True,
) -> Run:
    """Train `module` in place, and leave it in evaluation mode.

    Each learning rate rises over the `warm_up` share of the run, holds until a fifth, then falls to zero.
    Within `lead_or_help`, other processes take a share of each batch unless `distributed` is false.
    """
    started = time.monotonic()
    place(module, batches.device)
    run = Run(module.train(), batches, default_optimizers(module) if optimizers is None else optimizers)
    try:
        for callback in callbacks:
            callback.on_start(run)
        resumed_at = run.progress
        is_shared = distributed and can_distribute(module, batches)
        backward = Leader(module, loss) if is_shared else partial(_backward, module, loss)
        while run.progress < 1:
            _step(run, backward, callbacks, warm_up)
            if isinstance(length, Epochs):
                reached = run.step / (length.count * batches.per_epoch)
            else:
                reached = resumed_at + (1 - resumed_at) * (time.monotonic() - started) / length.count
                reached = max(reached, run.step / (length.most_epochs * batches.per_epoch))
            run.progress = min(1.0, max(run.progress, reached))
            for callback in callbacks:
                callback.after_step(run)
    finally:
        for callback in callbacks:
            callback.on_end(run)
    module.eval()
    return run


def _backward(module: nn.Module, loss: Loss, batch: Batch) -> float:
    with fast_arithmetic(batch.images.device):
        value = loss(module(batch.images), batch)
    value.backward()  # type: ignore[no-untyped-call]
    return value.item()


def _step(
    run: Run, backward: Callable[[Batch], float], callbacks: Sequence[Callback], warm_up: float
) -> None:
    for callback in callbacks:
        callback.before_step(run)
    batch = run.batches.at(run.step)
    run.loss = backward(batch)
    if not math.isfinite(run.loss):
        raise EdgesiftError(f"the loss became {run.loss} at step {run.step}: lower the learning rate")
    for callback in callbacks:
        callback.after_backward(run)
    rising = run.progress / warm_up + 0.01 if warm_up else 1.0
    for optimizer in run.optimizers:
        for group in optimizer.param_groups:
            peak = group.setdefault("initial_lr", group["lr"])
            group["lr"] = peak * min(1.0, rising, (1 - run.progress) / (1 - _STEADY_SHARE))
        optimizer.step()
        optimizer.zero_grad()
    run.step += 1
