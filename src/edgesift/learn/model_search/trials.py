"""Training candidates one after another, in a folder that lets a search resume."""

import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgesift.errors import EdgesiftError
from edgesift.files import replacing
from edgesift.images import LabelledData, Splits
from edgesift.learn.engine.progress import note
from edgesift.learn.model_search.metrics import Measured, measure
from edgesift.learn.model_search.space import Candidate, described
from edgesift.learn.models.timm import TEACHER, UnavailableError, pretrained_student
from edgesift.learn.pipeline.build import Given
from edgesift.learn.pipeline.dataset import reading_progress
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.learn.pipeline.run import Job, run_job
from edgesift.model import load_model
from edgesift.preprocessing import Preprocessing
from edgesift.runtime import Classifier, load

_SCOUT_VALIDATION, _SCOUT_CALIBRATION = 300, 50
"""A scout is calibrated only for form's sake. It is judged afterwards, on all validation images."""
_MOST_OVERHEAD = 30.0
"""Any more of a trial's is its teacher or its calibration, which scouts do not pay for."""


@dataclass(frozen=True)
class Trial:
    number: int
    candidate: Candidate
    measured: Measured
    """At its last exit."""
    overhead: float


class Trials:
    """A search makes the same choices again from the journal's figures, and so comes back to where it was."""

    def __init__(
        self,
        folder: Path,
        data: LabelledData,
        preprocessing: Preprocessing,
        splits: Splits,
        recipe: Recipe,
        seed: int,
        device: torch.device,
    ) -> None:
        self._folder, self._data, self._recipe, self._seed = folder, data, recipe, seed
        self._device, self._splits = device, {preprocessing: splits}
        self._path = folder / "journal.json"
        self._journal: list[dict[str, Any]] = (
            json.loads(self._path.read_bytes()) if self._path.exists() else []
        )
        self.done: list[Trial] = []
        self.spent = 0.0
        """Seconds, in this run and those that it resumes."""

    def splits(self, preprocessing: Preprocessing) -> Splits:
        if preprocessing not in self._splits:
            first = next(iter(self._splits.values()))
            with reading_progress() as progress:
                self._splits[preprocessing] = self._data.decoded_again(first, preprocessing, progress)
        return self._splits[preprocessing]

    def run(
        self, candidate: Candidate, seconds: float, is_scout: bool = False, started: float | None = None
    ) -> Trial:
        number, started = len(self.done), started or time.monotonic()
        if [entry["name"] for entry in self._journal[number : number + 1]] != [candidate.name]:
            note(f"trial {number}: {candidate.name}, for {seconds:.0f} s")
            learned = run_job(self._job(candidate, seconds, is_scout), self._file(number, "sift"), started)
            with replacing(self._file(number, "pt")) as file:
                torch.save(
                    {"weights": learned.weights, "features": None if number else learned.features}, file
                )
            measured = self._measure(number, candidate)
            entry: dict[str, Any] = {
                "name": candidate.name,
                "width": learned.width,
                "overhead": min(learned.overhead, _MOST_OVERHEAD),
                "microseconds": measured.microseconds,
                "seconds": max(seconds, time.monotonic() - started),
            }
            self._journal[number:] = [entry]
            with replacing(self._path) as file:
                file.write(json.dumps(self._journal).encode())
            learned.checkpoint.remove()
        else:
            entry = self._journal[number]
            measured = replace(self._measure(number, candidate), microseconds=entry["microseconds"])
        if not number:
            name = described(candidate.student, entry["width"], candidate.preprocessing)
            candidate = replace(candidate, name=name, width=entry["width"])
        self.spent += entry["seconds"]
        self.done.append(Trial(number, candidate, replace(measured, name=candidate.name), entry["overhead"]))
        note(f"trial {number}: {self.done[-1].measured}")
        return self.done[-1]

    def attempt(self, candidate: Candidate, seconds: float, is_scout: bool = False) -> Trial | None:
        """As `run`, for a trial that the search can do without. One that fails still costs its time."""
        started = time.monotonic()
        try:
            return self.run(candidate, seconds, is_scout)
        except EdgesiftError as error:
            self.spent += time.monotonic() - started
            # No weights can be given for a scout, so the advice on that would mislead.
            cause = "it cannot be downloaded" if isinstance(error, UnavailableError) else error
            note(f"left out {candidate.name}: {cause}")
            return None

    def _measure(self, number: int, candidate: Candidate) -> Measured:
        model, images = (
            load_model(self._file(number, "sift")),
            self.splits(candidate.preprocessing).validation,
        )
        return measure(candidate.name, model, images, "slow", self._recipe)

    def _job(self, candidate: Candidate, seconds: float, is_scout: bool) -> Job:
        splits, shape = self.splits(candidate.preprocessing), candidate.preprocessing.shape
        changes = {"student": candidate.student, "width": candidate.width or "auto", **candidate.changes}
        student, teacher, weights = None, None, None
        if candidate.is_pretrained:
            is_first = not self.done or candidate.student == self.done[0].candidate.student
            file = self._recipe.weights if is_first else ""
            student = pretrained_student(candidate.student, file, shape, len(splits.train.classes))
        if self.done:
            teacher = self._teacher(candidate)
            changes["mirror"] = self.done[0].measured.model.notes["mirrored"] == "yes"
            changes["teacher"] = teacher is not None and (TEACHER if student else "trial 0")
        if candidate.parent is not None:
            weights = self._saved(candidate.parent)["weights"]
        if is_scout:
            changes["exits"] = []
            validation, calibration = (
                splits.validation.spread(_SCOUT_VALIDATION),
                splits.calibration.spread(_SCOUT_CALIBRATION),
            )
            splits = replace(splits, validation=validation, calibration=calibration)
        recipe = self._recipe.model_copy(update=changes)
        given = Given(student, teacher, None, weights)
        return Job(
            recipe, candidate.preprocessing, splits, given, (), seconds / 60, "auto", self._seed, self._device
        )

    def _teacher(self, candidate: Candidate) -> Classifier | Tensor | None:
        """The first trial's own teacher, whose features suit any size, or else the first trial."""
        first = self.done[0]
        if candidate.is_pretrained:
            features: Tensor | None = self._saved(0)["features"]
            return features
        return (
            load(first.measured.model) if candidate.preprocessing == first.candidate.preprocessing else None
        )

    def _saved(self, number: int) -> dict[str, Any]:
        saved: dict[str, Any] = torch.load(self._file(number, "pt"), map_location="cpu", weights_only=True)
        return saved

    def _file(self, number: int, suffix: str) -> Path:
        return self._folder / f"trial-{number}.{suffix}"
