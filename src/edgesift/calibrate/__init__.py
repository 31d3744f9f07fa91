"""Post-training calibration: precision, temperature scaling, exit thresholds and conformal recall scores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgesift.calibrate.conformal import scores_for
from edgesift.calibrate.exits.rules import PolicyFitter, with_stop_rules
from edgesift.calibrate.familiarity import with_familiarity
from edgesift.calibrate.goal import Goal as Goal
from edgesift.calibrate.mixed_precision import Precision as Precision
from edgesift.calibrate.mixed_precision import Tuner, precision_of, with_precision
from edgesift.calibrate.provenance import with_provenance
from edgesift.calibrate.stage_logits import StageLogits
from edgesift.calibrate.temperature import with_temperatures
from edgesift.errors import EdgesiftError
from edgesift.images import LabelledImages, Splits
from edgesift.model import Model, save_model
from edgesift.model.cascade import without_calibration
from edgesift.runtime import load

_DEFAULT_GOAL = Goal()


def finish(
    model: Model,
    splits: Splits,
    precision: Precision,
    path: Path,
    tune: Tuner | None = None,
    seconds: float = math.inf,
    goal: Goal = _DEFAULT_GOAL,
    fit_policies: PolicyFitter | None = None,
    parents: Sequence[Model] = (),
) -> None:
    """Bring a float model to a precision (see `with_precision`), calibrate it and save it."""
    model = with_precision(model, splits, precision, tune, seconds)
    model = calibrate(model, splits.validation, splits.calibration, goal, fit_policies)
    save_model(with_provenance(with_familiarity(model, splits), splits, parents), path)


def calibrate(
    model: Model,
    validation: LabelledImages,
    calibration: LabelledImages,
    goal: Goal = _DEFAULT_GOAL,
    fit_policies: PolicyFitter | None = None,
) -> Model:
    """Make every choice on `validation`, and set the thresholds that bound the risk on `calibration`.

    `edgesift.learn.fit_policies` gives the model policies, which it uses if the goal says so.
    """
    if goal.stop == "policy" and fit_policies is None:
        raise EdgesiftError("stopping by policy needs fit_policies, such as edgesift.learn.fit_policies")
    model = without_calibration(model)
    classifier = load(model)
    chosen_on, tested_on = StageLogits.of(classifier, validation), StageLogits.of(classifier, calibration)
    model = with_temperatures(model, chosen_on)
    model, chosen_on, tested_on = with_stop_rules(model, chosen_on, tested_on, goal, fit_policies)
    scores = scores_for(
        model, chosen_on.logits, chosen_on.labels, tested_on.logits, tested_on.labels, calibration.visits
    )
    return replace(model, scores=scores, notes={**model.notes, "precision": precision_of(model)})
