"""Fitting the out-of-distribution check to the images that a model learned from."""

from dataclasses import replace

import numpy as np

from edgesift.images import LabelledImages, Splits
from edgesift.model import Array, Model
from edgesift.model.familiarity import HASH_GRID, HASH_WORDS, Familiarity, bits_to_nearest, describe

_MAX_IMAGES, _IMAGES_AT_ONCE = 2000, 128
_COARSE_GRID = 4
_TAIL, _MARGIN = 0.002, 1.4
"""A range leaves this share of the images out at each end, and is then widened by this factor."""
_HASHES = 128
_MIN_SIDE_TO_HASH = 64
_UNRELATED_BITS = 8 * HASH_WORDS
_FIXED_CAMERA = 0.45
"""The median similarity, from 0 to 1, of held-out frames to known ones. Unrelated photos have about 0.25."""
_OTHER_VIEWS = 0.02
_LEND_EVERY = 5


def with_familiarity(model: Model, splits: Splits) -> Model:
    # The calibration says nothing of frames like the unlabelled ones.
    splits = replace(splits, train=splits.train.labelled())
    side = min(model.preprocessing.shape[:2])
    if side < 4 or not len(splits.train):
        return replace(model, familiar=None)
    held_out = [part for part in (splits.validation, splits.calibration) if len(part)]
    hashes, most_bits = _views(splits) if side >= _MIN_SIDE_TO_HASH else (None, 0)
    grid = min(_COARSE_GRID, side // 2) if hashes is None else HASH_GRID
    statistics, _ = _described([splits.train, *held_out], grid)
    low, high = np.quantile(statistics, [_TAIL, 1 - _TAIL], axis=0)
    # A few visits show less of the range than many do.
    margin = _MARGIN + 5 / len(np.unique(splits.train.visits))
    # Lossy formats add a trace of colour and detail, so allow a hundredth of the brightness.
    lowest, highest = np.floor(low / margin), np.ceil(high * margin + high[0] / 100)
    familiar = Familiarity(grid, lowest.astype(np.int32), highest.astype(np.int32), hashes, most_bits)
    return replace(model, familiar=familiar)


def is_fixed_camera(splits: Splits) -> bool:
    """A quarter of the frames will do, since sun and shadow can hide the view in most."""
    _, similarity = _similarity(splits)
    return bool(np.quantile(similarity, 0.75) >= _FIXED_CAMERA)


def _views(splits: Splits) -> tuple[Array | None, int]:
    """Hashes of training frames and the distance from them that is still familiar, if the camera is fixed."""
    known, similarity = _similarity(splits)
    if np.median(similarity) < _FIXED_CAMERA:
        return None, 0
    # Leave room for seasonal change in a scene that has been steady.
    least = min(np.quantile(similarity, _OTHER_VIEWS), np.median(similarity) / 2)
    return known, int((1 - least) * _UNRELATED_BITS)


def _similarity(splits: Splits) -> tuple[Array | None, Array]:
    """Hashes of some training frames, and how like the nearest of those each held-out frame is."""
    train, held_out = splits.train, [splits.validation, splits.calibration]
    if not any(held_out):
        # This needs no labels, so a training set of guesses can lend some of its visits.
        is_lent = np.isin(train.visits, np.unique(train.visits[train.confidence < 1])[1::_LEND_EVERY])
        if not is_lent.any():
            return None, np.zeros(1)
        train, held_out = train.subset(~is_lent), [train.subset(is_lent)]
    mixed = train.subset(np.random.default_rng(0).permutation(len(train)))
    is_repeat = np.ones(len(mixed), bool)
    is_repeat[np.unique(mixed.visits, return_index=True)[1]] = False
    _, known = _described([mixed.subset(np.argsort(is_repeat, kind="stable")[:_HASHES])], HASH_GRID)
    return known, 1 - bits_to_nearest(_described(held_out, HASH_GRID)[1], known) / _UNRELATED_BITS


def _described(parts: list[LabelledImages], grid: int) -> tuple[Array, Array]:
    batches = (batch for part in parts for batch in part.spread(_MAX_IMAGES).batches(_IMAGES_AT_ONCE))
    described = (describe(batch.pixels(slice(None)), grid) for batch in batches)
    statistics, hashes = map(np.concatenate, zip(*described, strict=True))
    return statistics, hashes
