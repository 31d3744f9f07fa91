"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from edgesift.learn.engine.loop import Callback, Run

_SECONDS_BETWEEN_LINES = 30


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class ProgressBar(Callback):
    """A callback for `fit`. For other work, call `show` as it goes and `close` at its end."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._last_line = time.monotonic()
        self._bar = Progress(
            TextColumn("{task.description:<8}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(name, total=1, detail="", start=False)

    def show(self, share: float, detail: str) -> None:
        if sys.stderr.isatty():
            self._bar.start_task(self._task)
            self._bar.update(self._task, completed=share, detail=detail)
            self._bar.start()
        elif share >= 1 or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            note(f"{self._name}: {share:.0%}, {detail}")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def after_step(self, run: Run) -> None:
        self.show(run.progress, f"epoch {run.step / run.batches.per_epoch:.1f}, loss {run.loss:.3f}")

    def on_end(self, run: Run) -> None:
        self.close()
