"""One run of `label`: it keeps the table, the features and the suggestions in step, for any thread."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from edgesift.errors import DataError, EdgesiftError
from edgesift.images.readers.csv import CHOSEN, MOST_UNCHECKED, RANDOM, YES
from edgesift.images.readers.table import path_cell
from edgesift.labelling.advice import Adviser
from edgesift.labelling.cache import Cache, key_of
from edgesift.labelling.classes import Classes
from edgesift.labelling.features import Encoder, Features, Floats
from edgesift.labelling.label_file import LabelFile, Row
from edgesift.labelling.probe import prompts_for
from edgesift.labelling.sources import find_frames
from edgesift.labelling.suggestions import DOUBTED, NO_LABEL, SKIPPED, UNCHECKED, Known, Suggestions

MAX_FRAMES = 200_000
_FIRST_FRAMES, _GROWTH = 12, 1.5
"""Suggestions begin with so many frames, and take in more whenever that many times as many are ready."""


class Labeller:
    def __init__(
        self,
        sources: Sequence[Path],
        table: Path,
        classes: Classes,
        cache: Cache,
        tell: Callable[[str], None],
        seed: int = 0,
    ) -> None:
        self._file, self._cache, self._tell, self._seed = LabelFile(table), cache, tell, seed
        self._classes_key = key_of("classes", str(table.resolve()))
        with self._file.locked():
            self.classes = self._first_classes(classes)
        self._found = find_frames(sources, table, self.classes.names, cache, tell)
        rows = self._file.rows | self._found
        self.classes.add_used(self._found.values())
        if not 0 < len(rows) <= MAX_FRAMES:
            raise DataError(f"label takes 1 to {MAX_FRAMES:,} frames, and found {len(rows):,}")
        if len(self.classes.names) < 2:
            raise DataError('name at least 2 classes, such as --classes "fox,empty=an empty garden"')
        self.paths = sorted(rows)
        self.features: Features | None = None
        self.adviser = Adviser()
        self.suggestions: Suggestions | None = None
        self.is_filled = False
        self._known: Known | None = None
        self._lock = threading.RLock()
        self._undo: list[dict[int, tuple[Row, Row]]] = []

    def fill(self, encoder: Encoder) -> Iterator[int]:
        """Work out the features, with suggestions along the way. Yields how many frames are done."""
        features = self.features = Features(self.paths, encoder, self._cache)
        # First, so that both halves of the encoder are never in memory at once.
        self._phrases(features)
        due = _FIRST_FRAMES
        order = np.random.default_rng(0).permutation(len(self.paths)).tolist()
        order.sort(key=lambda frame: not self.row_of(frame).get("checked"))
        for _ in features.fill(order, self._tell):
            ready = int(features.ready.sum())
            is_done = ready + features.damaged == len(order)
            if is_done and not ready:
                raise DataError(f"none of the {len(order):,} frames can be read")
            if ready >= due or is_done:
                due = round(ready * _GROWTH)
                names = [self.row_of(frame).get("label", "") for frame in range(len(order))]
                known = Known.of(features, names, self._seed)
                with self._changing():
                    self._known, self.is_filled = known, is_done
            yield ready + features.damaged

    def row_of(self, frame: int) -> Row:
        path = self.paths[frame]
        # Someone may have deleted its row since.
        return (
            self._file.rows.get(path) or self._found.get(path) or {"path": path_cell(self._file.path, path)}
        )

    def current(self) -> Suggestions | None:
        """With all that others have saved in the table."""
        with self._lock:
            if self._known and self._file.has_changed():
                with self._file.locked():
                    self._suggest()
            return self.suggestions

    def check(self, labels: Mapping[int, str | None], random: set[int]) -> None:
        """Save a class for each frame, or None to skip it. Those in `random` were asked about by chance."""
        if not set(labels.values()) <= {None, *self.classes.names}:
            raise EdgesiftError("there is no such class: add it first")
        changes = {}
        with self._changing():
            for frame, label in labels.items():
                old = self.row_of(frame)
                if old.get("checked"):
                    new = {"label": label or old["label"], "picked": old.get("picked") or DOUBTED}
                elif label is None:
                    new = {"picked": SKIPPED}
                else:
                    picked = RANDOM if frame in random else CHOSEN
                    new = {"label": label, "confidence": "1", "checked": YES, "picked": picked}
                changes[frame] = old, old | new
                self._file.rows[self.paths[frame]] = old | new
        self._undo.append(changes)

    def undo(self) -> dict[int, str]:
        """Take back the latest checks, but for any changed since. Gives the labels before them."""
        with self._lock:
            if not self._undo:
                raise EdgesiftError("there is nothing to undo")
            with self._changing():
                for frame, (old, new) in self._undo[-1].items():
                    now = self.row_of(frame)
                    if now.get("checked") == new.get("checked") and (
                        not now.get("checked") or now["label"] == new["label"]
                    ):
                        restored = {
                            key: old.get(key, "") for key in ("label", "confidence", "checked", "picked")
                        }
                        self._file.rows[self.paths[frame]] = now | restored
            return {frame: old.get("label", "") for frame, (old, _) in self._undo.pop().items()}

    def add_class(self, entry: str) -> str:
        with self._changing():
            return self.classes.add(entry)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """What the block changes in the table's latest rows is saved, with new suggestions."""
        with self._lock, self._file.locked():
            # Until they are saved once, other tables' and folders' labels outrank this table's guesses.
            for path, row in self._found.items():
                if row.get("checked") and not self._file.rows.get(path, {}).get("checked"):
                    self._file.rows[path] = self._file.rows.get(path, {}) | row
            yield
            if self._known:
                self._file.save(self._written(self._suggest()))
                self._found = {path: row for path, row in self._found.items() if path not in self._file.rows}
            self._cache.put({self._classes_key: json.dumps(self.classes.state).encode()})

    def _suggest(self) -> Suggestions:
        assert self._known and self.features
        rows, number_of = list(map(self.row_of, range(len(self.paths)))), self.classes.number_of
        checked = [
            UNCHECKED if not row.get("checked") else number_of(row["label"]) if row["label"] else NO_LABEL
            for row in rows
        ]
        picked = np.array([row.get("picked", "")[:20] for row in rows])
        self.suggestions = Suggestions.of(
            self.features, self._known, self._phrases(self.features), np.array(checked), picked
        )
        self.adviser.record(self.suggestions)
        return self.suggestions

    def _written(self, now: Suggestions) -> list[str]:
        """Put the suggestions into the rows, and give their order: the unchecked, then the doubtful."""
        names, paths, rows = self.classes.names, self.paths, self._file.rows
        best, confidence = (
            now.probabilities.argmax(axis=1),
            now.probabilities.max(axis=1).clip(0, MOST_UNCHECKED),
        )
        frames = np.flatnonzero(now.known.is_known & (now.checked != NO_LABEL))
        columns = frames, now.checked[frames], best[frames], confidence[frames], now.is_random[frames]
        for frame, label, suggested, share, is_random in zip(*map(np.ndarray.tolist, columns), strict=True):
            row = rows.setdefault(paths[frame], self.row_of(frame))
            if label >= 0:
                row["label"], row["suggested"] = names[label], names[suggested] * (suggested != label)
            else:
                row["label"], row["confidence"], row["suggested"] = names[suggested], f"{share:.2f}", ""
                if row.get("picked") != SKIPPED:
                    row["picked"] = RANDOM if is_random else CHOSEN
        unchecked = np.append(now.queue, frames)
        return [paths[at] for at in np.append(unchecked[now.checked[unchecked] < 0], now.by_doubt).tolist()]

    def _phrases(self, features: Features) -> Floats:
        prompts = [prompt for phrase in self.classes.phrases for prompt in prompts_for(phrase)]
        vectors = features.phrases(prompts)
        means: Floats = vectors.reshape(len(self.classes.names), -1, vectors.shape[1]).mean(axis=1)
        return means

    def _first_classes(self, classes: Classes) -> Classes:
        """Those given, or else those of the last run on this table and of its rows."""
        rows = self._file.rows.values()
        if not classes.names and rows:
            classes.restore(json.loads(self._cache.get(self._classes_key) or "{}"))
        classes.add_used(rows)
        return classes
