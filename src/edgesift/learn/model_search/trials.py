"""Training candidates one after another, in a folder that lets a search resume."""

import json
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from edgesift.calibrate import Goal, calibrate
from edgesift.calibrate.mixed_precision import with_precision
from edgesift.errors import EdgesiftError
from edgesift.files import replacing
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.distillation.patches import Patches
from edgesift.learn.methods.distillation.teachers import SiftFile, Teacher, TimmFeatures, TimmPatches
from edgesift.learn.model_search.metrics import Measured, measure, measure_for
from edgesift.learn.model_search.space import Candidate, described
from edgesift.learn.model_search.subscription import Subscription
from edgesift.learn.models.timm import UnavailableError
from edgesift.learn.pipeline.auto_config import choose_student
from edgesift.learn.pipeline.dataset import Dataset
from edgesift.learn.pipeline.job import Job
from edgesift.learn.pipeline.recipe import Recipe
from edgesift.learn.pipeline.run import train_networks
from edgesift.model import load_model, save_model
from edgesift.model.cascade import with_only

_SHORT_TRIAL_VALIDATION = 300
"""For choosing its precision. Its accuracy is measured on all validation images."""
_MOST_OVERHEAD = 30.0
"""Any more of a trial's is for its teacher, which short trials do not pay for."""


@dataclass(frozen=True)
class Trial:
    number: int
    candidate: Candidate
    measured: Measured
    """At its last exit."""
    overhead: float


class Trials:
    """Runs trials, and replays the journal to resume."""

    def __init__(
        self,
        folder: Path,
        dataset: Dataset,
        recipe: Recipe,
        subscription: Subscription | None,
        seed: int,
        device: torch.device,
    ) -> None:
        self._folder, self._recipe, self._seed, self._device = folder, recipe, seed, device
        self.splits, self.subscription = dataset.at, subscription
        self._patches = folder / "teacher.patches"
        self._path = folder / "journal.json"
        self._journal: list[dict[str, Any]] = (
            json.loads(self._path.read_bytes()) if self._path.exists() else []
        )
        self.done: list[Trial] = []
        self.spent = 0.0
        """Seconds, in this run and those that it resumes."""

    def run(
        self, candidate: Candidate, seconds: float, is_short: bool = False, started: float | None = None
    ) -> Trial:
        number, started = len(self.done), started or time.monotonic()
        if [entry["name"] for entry in self._journal[number : number + 1]] != [candidate.name]:
            note(f"trial {number}: {candidate.name}, for {seconds:.0f} s")
            measured = self._train(number, candidate, seconds, is_short, started)
        else:
            measured = self._measure(number, candidate)
        entry = self._journal[number]
        if not number:
            name = described(candidate.student, entry["width"], candidate.preprocessing)
            candidate = replace(candidate, name=name, width=entry["width"])
        self.spent += entry["seconds"]
        measured = replace(measured, name=candidate.name, microseconds=entry["microseconds"])
        self.done.append(Trial(number, candidate, measured, entry["overhead"]))
        note(f"trial {number}: {self.done[-1].measured}")
        return self.done[-1]

    def attempt(self, candidate: Candidate, seconds: float, is_short: bool = False) -> Trial | None:
        """As `run`, for a trial that the search can do without. One that fails still costs its time."""
        started = time.monotonic()
        try:
            return self.run(candidate, seconds, is_short)
        except EdgesiftError as error:
            self.spent += time.monotonic() - started
            # No weights can be given for a later trial, so the advice on that would mislead.
            cause = "it cannot be downloaded" if isinstance(error, UnavailableError) else error
            note(f"left out {candidate.name}: {cause}")
            return None

    def _train(
        self, number: int, candidate: Candidate, seconds: float, is_short: bool, started: float
    ) -> Measured:
        """Train, quantise and time it. Calibration waits until networks are joined."""
        job, path = self._job(candidate, seconds, is_short), self._file(number, "sift")
        state = train_networks(job, path, started)
        trained, teacher = time.monotonic(), state.recipe.teacher
        save_model(
            with_precision(state.model, job.splits, job.precision, state.qat, state.seconds_for_int8), path
        )
        features = teacher.features if isinstance(teacher, TimmFeatures) and not number else None
        patches = teacher.patches.shape if isinstance(teacher, TimmPatches) and not number else None
        if patches:
            shutil.copyfile(state.checkpoint.patches, self._patches)
        with replacing(self._file(number, "pt")) as file:
            torch.save({"weights": state.weights, "features": features, "patches": patches}, file)
        measured = self._measure(number, candidate)
        entry = {
            "name": candidate.name,
            "width": state.recipe.student.width,
            "overhead": min(state.overhead + time.monotonic() - trained, _MOST_OVERHEAD),
            "microseconds": measured.microseconds,
            "seconds": max(seconds, time.monotonic() - started),
        }
        self._journal[number:] = [entry]
        with replacing(self._path) as file:
            file.write(json.dumps(self._journal).encode())
        state.checkpoint.remove()
        return measured

    def _measure(self, number: int, candidate: Candidate) -> Measured:
        model, images = (
            load_model(self._file(number, "sift")),
            self.splits(candidate.preprocessing).validation,
        )
        if not self.subscription:
            return measure(candidate.name, model, images, "slow", self._recipe)
        # The calibration split stays unseen until the networks are joined.
        last = calibrate(with_only(model, [len(model.stages) - 1]), images, images)
        goal = Goal(cost="time", profile=self._recipe.profile)
        return replace(measure_for(self.subscription, candidate.name, last, images, goal), model=model)

    def _job(self, candidate: Candidate, seconds: float, is_short: bool) -> Job:
        preprocessing, teacher = candidate.preprocessing, None
        splits = self.splits(preprocessing)
        changes = {"student": candidate.student, "width": candidate.width or "auto", **candidate.changes}
        changes["head"] = "cells" if candidate.has_cells else "pooled"
        if self.done:
            first, teacher = self.done[0], self._teacher(candidate)
            changes |= {"mirror": first.measured.model.notes["mirrored"] == "yes", "teacher": False}
            if candidate.student != first.candidate.student:
                changes["weights"] = ""
        if is_short:
            changes["exits"] = []
            splits = replace(splits, validation=splits.validation.spread(_SHORT_TRIAL_VALIDATION))
        recipe = self._recipe.model_copy(update=changes)
        student = choose_student(recipe, preprocessing.shape)
        start = None if candidate.parent is None else self._saved(candidate.parent)["weights"]
        return Job(
            recipe,
            preprocessing,
            splits,
            student,
            teacher,
            start,
            seconds / 60,
            "auto",
            self._seed,
            self._device,
            calibrates=False,
        )

    def _teacher(self, candidate: Candidate) -> Teacher | None:
        """The first trial's own teacher, whose outputs suit any size, or else the first trial."""
        first = self.done[0]
        if candidate.is_pretrained:
            saved, name = self._saved(0), str(first.measured.model.notes["teacher"])
            if saved["patches"]:
                images = self.splits(first.candidate.preprocessing).train
                return TimmPatches(name, Patches(self._patches, saved["patches"], images))
            return None if saved["features"] is None else TimmFeatures(name, saved["features"])
        is_same_input = candidate.preprocessing == first.candidate.preprocessing
        return SiftFile("trial 0", first.measured.model) if is_same_input else None

    def _saved(self, number: int) -> dict[str, Any]:
        saved: dict[str, Any] = torch.load(self._file(number, "pt"), map_location="cpu", weights_only=True)
        return saved

    def _file(self, number: int, suffix: str) -> Path:
        return self._folder / f"trial-{number}.{suffix}"
