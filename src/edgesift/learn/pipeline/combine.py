"""Everything that `edgesift cascade` does, from saved models to one calibrated cascade."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgesift.calibrate import Goal, calibrate
from edgesift.calibrate.cost_model import CostModel
from edgesift.calibrate.familiarity import with_familiarity
from edgesift.calibrate.provenance import unknown_to, with_provenance
from edgesift.errors import EdgesiftError
from edgesift.files import check_writable
from edgesift.images import open_data
from edgesift.images.data_files import data_files
from edgesift.learn.engine.progress import note
from edgesift.learn.methods.cascade.policies import policy_fitter
from edgesift.learn.pipeline.dataset import check_seed, read_splits
from edgesift.learn.pipeline.results import Trained, scored
from edgesift.model import load_model, save_model
from edgesift.model.cascade import by_cost, cascade_of, mirrored


def combine(
    models: Sequence[str | os.PathLike[str]],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    goal: Goal | None = None,
    seed: int = 0,
    mirror: bool = False,
) -> Trained:
    """Join saved models as a cascade, or calibrate one anew. No weights change.

    With `mirror`, the costliest model comes once more at the end, on the mirrored image.
    """
    started, goal, output = time.monotonic(), goal or Goal(), Path(output)
    check_seed(seed)
    # One model may be calibrated in place. Members may not, since the cascade can drop one.
    check_writable(output, *data_files(Path(data)), goal.profile, *(models if len(models) > 1 else ()))
    members = {os.fspath(path): load_model(path) for path in models}
    if len({Path(path).resolve() for path in models}) < len(models):
        raise EdgesiftError("a model can be a member of a cascade only once")
    parents = list(members.values())
    if mirror:
        costliest = by_cost(members)[-1]
        members[f"{costliest} mirrored"] = mirrored(members[costliest])
    model = cascade_of(members)
    stages = len(model.stages)
    CostModel.of(model, goal).check_budget(model, goal)
    read = read_splits(open_data(data), model.preprocessing, seed)
    splits = unknown_to(parents, read)
    if known := len(read.fingerprints) - len(splits.fingerprints):
        note(f"left out {known:,} held-out images that a model was trained on: is this its --seed?")
    names = ", ".join(Path(name).name for name in members)
    model = replace(model, notes={"members": names})
    if len(members) == 1:
        model = replace(model, notes=parents[0].notes, rounds=parents[0].rounds)
    model = calibrate(model, splits.validation, splits.calibration, goal, policy_fitter(goal))
    if dropped := stages - len(model.stages):
        note(f"dropped {dropped} of the stages, which have not learned or which a cheaper one beats")
    model = with_familiarity(model, splits)
    # The training images of this split shaped no answer here.
    save_model(with_provenance(model, replace(splits, train=splits.train.subset(slice(0))), parents), output)
    return scored(output, splits, started)
