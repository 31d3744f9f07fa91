"""Saving a job's state as it trains, so that it can resume after Ctrl-C or a kill."""

import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

from edgesift.errors import EdgesiftError
from edgesift.files import replacing
from edgesift.learn.engine.loop import Callback, Run
from edgesift.learn.nn.surgery import load_any_size

_T = TypeVar("_T")

_SECONDS_BETWEEN_SAVES = 3.0
_LARGEST_SHARE_OF_TIME = 0.01


class Checkpoint:
    """One file of plain values and tensors, shared by all phases of a job. Loading it runs no code."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.patches = path.with_suffix(".patches")
        """For a teacher's outputs, which are too large to save again every few seconds."""
        self.state: dict[str, Any] = {}
        if path.exists():
            try:
                self.state = torch.load(path, map_location="cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError, OSError):
                raise EdgesiftError(f"cannot read the checkpoint {path}: delete it to start again") from None

    def once(self, key: str, compute: Callable[[], _T]) -> _T:
        """A value that a resumed run takes over, since it is slow to compute or might come out otherwise."""
        if key not in self.state:
            self.state[key] = compute()
        return cast(_T, self.state[key])

    def progress(self, phase: str) -> float:
        return float(self.state[phase]["progress"]) if phase in self.state else 0.0

    def seconds(self, phase: str) -> float:
        """The training time that the saved state of a phase holds."""
        return float(self.state[phase]["seconds"]) if phase in self.state else 0.0

    def save(self) -> None:
        with replacing(self.path) as file:
            torch.save(self.state, file)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self.patches.unlink(missing_ok=True)


class Resume(Callback):
    """Restore a phase from a checkpoint, and save it every few seconds. Put it first among the callbacks."""

    def __init__(self, checkpoint: Checkpoint, phase: str) -> None:
        self._checkpoint = checkpoint
        self._phase = phase
        self._began = self._due = 0.0

    def on_start(self, run: Run) -> None:
        self._began = time.monotonic() - self._checkpoint.seconds(self._phase)
        self._due = time.monotonic() + _SECONDS_BETWEEN_SAVES
        if saved := self._checkpoint.state.get(self._phase):
            load_any_size(run.module, saved["module"])
            for optimizer, state in zip(run.optimizers, saved["optimizers"], strict=True):
                optimizer.load_state_dict(state)
            run.step, run.progress, run.memory = saved["step"], saved["progress"], saved["memory"]
            torch.set_rng_state(saved["random"])

    def before_step(self, run: Run) -> None:
        # Here, and not on Ctrl-C, which may land half way through an update.
        if time.monotonic() >= self._due:
            self._save(run)

    def on_end(self, run: Run) -> None:
        if run.progress >= 1 > self._checkpoint.progress(self._phase):
            self._save(run)

    def _save(self, run: Run) -> None:
        now = time.monotonic()
        self._checkpoint.state[self._phase] = {
            "module": run.module.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in run.optimizers],
            "step": run.step,
            "progress": run.progress,
            "memory": run.memory,
            "random": torch.get_rng_state(),
            "seconds": now - self._began,
        }
        self._checkpoint.save()
        self._due = now + max(_SECONDS_BETWEEN_SAVES, (time.monotonic() - now) / _LARGEST_SHARE_OF_TIME)
