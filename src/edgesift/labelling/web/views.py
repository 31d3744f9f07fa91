"""What the page shows and does, as plain data."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from edgesift.errors import EdgesiftError
from edgesift.images.decode.pixels import shown
from edgesift.labelling.labeller import Labeller
from edgesift.labelling.picking import in_turns, without_repeats
from edgesift.labelling.suggestions import UNCHECKED, Suggestions

GRID, _WINDOW, _VISIT = 12, 36, 41
"""A grid is one class's part of the queue's next frames."""


class Views:
    def __init__(self, labeller: Labeller) -> None:
        self._labeller = labeller
        self._random: set[int] = set()

    def status(self) -> dict[str, Any]:
        now, features = self._labeller.current(), self._labeller.features
        total = len(self._labeller.paths) - (features.damaged if features else 0)
        ready = int(features.ready.sum()) if features else 0
        progress = f"Looked at {ready:,} of {total:,} frames so far. " * (ready < total)
        if now is None:
            return {"progress": progress, "classes": [], "advice": []}
        names = self._labeller.classes.names[: now.probabilities.shape[1]]
        checked, suggested = (
            np.bincount(now.labels[which], minlength=len(names)).tolist()
            for which in (now.checked >= 0, now.known.is_known & (now.checked == UNCHECKED))
        )
        return {
            "progress": f"{progress}{sum(checked):,} checked, and {sum(suggested):,} labelled by the model.",
            "classes": [
                {"name": name, "checked": checked[at], "suggested": suggested[at]}
                for at, name in enumerate(names)
            ],
            "advice": self._labeller.adviser.lines(now, names),
        }

    def grid(self, label: str | None = None) -> dict[str, Any]:
        """For the class of the queue's first frame, or for the one named."""
        now, names = self._labeller.current(), self._labeller.classes.names
        if label is not None and label not in names:
            raise EdgesiftError("there is no such class")
        if now is None or not len(now.queue):
            is_done = self._labeller.is_filled
            question = "Nothing is left to check." if is_done else "Looking at the frames…"
            return {"label": None, "question": question, "frames": []}
        labels, window = now.labels, now.queue[:_WINDOW]
        number = labels[window[0]] if label is None else names.index(label)
        frames = window[labels[window] == number][:GRID]
        self._random.update(frames[now.is_random[frames]].tolist())
        if label is not None:
            likeliest = now.queue[np.argsort(-now.probabilities[now.queue, number], kind="stable")]
            # With none suggested, the likeliest of the others, under their own labels.
            frames = without_repeats(frames, in_turns(likeliest[: 4 * GRID], now.known.visits))[:GRID]
        return self._grid_of(now, {frame: names[labels[frame]] for frame in frames.tolist()}, names[number])

    def visit_of(self, frame: int) -> list[dict[str, Any]]:
        now = self._known(frame)
        paths, names = self._labeller.paths, self._labeller.classes.names
        others = np.flatnonzero(now.known.visits == now.known.visits[frame]).tolist()
        others.sort(key=lambda other: os.path.basename(paths[other]))  # noqa: PTH119
        start, labels = max(0, others.index(frame) - _VISIT // 2), now.labels
        return [self._frame(now, other, names[labels[other]]) for other in others[start : start + _VISIT]]

    def doubts(self) -> list[dict[str, str]]:
        """The checked frames that look like another class, from the likeliest wrong label on."""
        now, names, row_of = self._labeller.current(), self._labeller.classes.names, self._labeller.row_of
        if now is None:
            return []
        best = now.probabilities.argmax(axis=1)
        return [
            {"path": row_of(at)["path"], "label": names[now.checked[at]], "suggested": names[best[at]]}
            for at in now.by_doubt.tolist()
            if best[at] != now.checked[at]
        ]

    def path_of(self, frame: int) -> str:
        if frame >= len(self._labeller.paths):
            raise EdgesiftError("there is no such frame")
        return self._labeller.paths[frame]

    def check(self, labels: Mapping[int, str | None]) -> None:
        self._known(*labels)
        self._labeller.check(labels, self._random)

    def undo(self) -> dict[str, Any]:
        labels = self._labeller.undo()
        return self._grid_of(self._known(), labels, next(iter(labels.values())))

    def add_class(self, entry: str) -> dict[str, Any]:
        before = len(self._labeller.classes.names)
        return {"name": self._labeller.add_class(entry), "is_new": len(self._labeller.classes.names) > before}

    def _known(self, *frames: int) -> Suggestions:
        now = self._labeller.current()
        if now is None or not all(0 <= at < len(now.checked) and now.known.is_known[at] for at in frames):
            raise EdgesiftError("there is no such frame")
        return now

    def _grid_of(self, now: Suggestions, labels: Mapping[int, str], label: str) -> dict[str, Any]:
        is_one_class = set(labels.values()) == {label}
        return {
            "label": label,
            "question": f"Are these all “{label}”?" if is_one_class else f"Which of these are “{label}”?",
            "frames": [self._frame(now, frame, name) for frame, name in labels.items()],
        }

    def _frame(self, now: Suggestions, frame: int, label: str) -> dict[str, Any]:
        best, note = now.probabilities[frame].argmax(), f"{min(now.probabilities[frame].max(), 0.99):.0%}"
        if now.checked[frame] >= 0:
            doubt = f", but looks like {self._labeller.classes.names[best]}"
            note = "checked" + doubt * bool(best != now.checked[frame])
        name = shown(self._labeller.row_of(frame).get("path", ""))
        return {"id": frame, "label": label, "note": note, "name": name}
