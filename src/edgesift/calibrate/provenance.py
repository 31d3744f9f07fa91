"""Data provenance: which images shaped a model and its parents, so that none leaks into a held-out set."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgesift.errors import DataError
from edgesift.images import LabelledImages, Splits
from edgesift.images.labelled import as_rows
from edgesift.model import Array, Model


def with_provenance(model: Model, splits: Splits, parents: Sequence[Model] = ()) -> Model:
    """The model, as having seen these splits and all that its `parents`, members or teachers, have."""
    fitted = {*_rows(splits.train.fingerprints), *_fitted(parents)}
    held_out = {*_rows(splits.fingerprints), *_seen(parents)} - fitted
    return replace(model, seen=as_rows([*sorted(fitted), *sorted(held_out)]), held_out=len(held_out))


def unknown_to(parents: Sequence[Model], splits: Splits) -> Splits:
    """Without the held-out visits that a parent was trained on, or the test visits that it has seen."""
    fitted, seen = as_rows(_fitted(parents)), as_rows(_seen(parents))

    def without(name: str, images: LabelledImages, known: Array) -> LabelledImages:
        kept = images.subset(~np.isin(images.visits, images.visits[images.seen_in(known)]))
        if len(images) and not len(kept):
            raise DataError(
                f"the given models were made from all {len(images):,} {name} images: "
                "use the same data and --seed as they did, or new images"
            )
        return kept

    return replace(
        splits,
        validation=without("validation", splits.validation, fitted),
        calibration=without("calibration", splits.calibration, fitted),
        test=without("test", splits.test, seen),
    )


def _seen(models: Iterable[Model]) -> list[bytes]:
    return [row for model in models for row in _rows(model.seen)]


def _fitted(models: Iterable[Model]) -> list[bytes]:
    return [row for model in models for row in _rows(model.seen)[: -model.held_out or None]]


def _rows(fingerprints: Array | None) -> list[bytes]:
    return [] if fingerprints is None else list(map(np.ndarray.tobytes, fingerprints))
