"""Suggesting labels: a zero-shot guess from the names, which ridge regression corrects by the checks."""

import re

import numpy as np
from numpy.typing import NDArray

from edgesift.images.types import Integers
from edgesift.labelling.features import Floats
from edgesift.labelling.picking import Flags, in_turns
from edgesift.model.softmax import softmax

_PROMPTS = "a photo of {}", "a low resolution photo of {}"
_NAME_TEMPERATURE = 1 / 117
"""SigLIP's own."""
_CENTRING = 0.5
"""A name that suits the scene scores high on every frame, but so does one of a common class."""
_MOST_GUESSES, _MOST_CHECKS = 400, 600
_GUESS_RIDGE, _CHECK_RIDGE, _BIAS = 2.0, 0.2, 0.1
_TRUST = 0.3
"""How many checks' worth of belief a name starts with."""
_TEMPERATURE = 0.15


def prompts_for(phrase: str) -> list[str]:
    thing = phrase if re.match(r"(an?|the|no|some) ", phrase, re.IGNORECASE) else f"a {phrase}"
    return [prompt.format(thing) for prompt in _PROMPTS]


def suggest(
    values: Floats, phrases: Floats, is_known: Flags, checked: Integers, visits: Integers, draws: Integers
) -> Floats:
    """Probabilities (frames, classes). Those of a checked frame come from the checks of other visits."""
    shuffled = np.flatnonzero(is_known)[np.argsort(draws[is_known])]
    sample = in_turns(shuffled, visits)[:_MOST_GUESSES]
    ridge = _Ridge(values, sample)
    logits = values[:, : phrases.shape[1]] @ (phrases / np.linalg.norm(phrases, axis=1, keepdims=True)).T
    guesses = softmax(logits - _CENTRING * logits[is_known].mean(axis=0), _NAME_TEMPERATURE)
    # Frames that look alike should get the same name, so the guesses pass through the features once.
    guesses = ridge.scores(sample, ridge.inverse(sample, _GUESS_RIDGE) @ guesses[sample])
    frames = in_turns(in_turns(shuffled[checked[shuffled] >= 0], visits), checked)[:_MOST_CHECKS]
    scores = _corrected(guesses, ridge, frames, checked[frames], visits[frames]) if len(frames) else guesses
    return softmax(scores.astype(np.float32), _TEMPERATURE)


class _Ridge:
    """Ridge regression in its dual form, on features that a sample centres and scales."""

    def __init__(self, values: Floats, sample: Integers) -> None:
        self._values, self._mean = values, values[sample].mean(axis=0)
        self._scale = 1 / max(float(values[sample].var(axis=0).sum()), 1e-6)

    def inverse(self, frames: Integers, ridge: float) -> NDArray[np.float64]:
        centred = self._values[frames] - self._mean
        return np.linalg.inv(self._scale * (centred @ centred.T) + _BIAS + ridge * np.eye(len(frames)))

    def scores(self, frames: Integers, duals: NDArray[np.float64]) -> NDArray[np.float64]:
        """For all frames."""
        weights = self._scale * (self._values[frames] - self._mean).T @ duals.astype(np.float32)
        scores: NDArray[np.float64] = (
            self._values @ weights - self._mean @ weights + _BIAS * duals.sum(axis=0)
        )
        return scores


def _corrected(
    guesses: NDArray[np.float64], ridge: _Ridge, frames: Integers, labels: Integers, visits: Integers
) -> NDArray[np.float64]:
    inverse, truth = ridge.inverse(frames, _CHECK_RIDGE), np.eye(guesses.shape[1])[labels]
    # Generalised least squares gives each name a weight, which the checks bring to 0 if it means nothing.
    whitened = inverse @ guesses[frames]
    trust = (_TRUST + (whitened * truth).sum(axis=0)) / (_TRUST + (whitened * guesses[frames]).sum(axis=0))
    guesses = guesses * trust.clip(0, 1)
    duals = inverse @ (truth - guesses[frames])
    scores: NDArray[np.float64] = guesses + ridge.scores(frames, duals)
    # Leaving out one visit at a time has a closed form.
    for visit in np.unique(visits):
        own = np.flatnonzero(visits == visit)
        scores[frames[own]] = truth[own] - np.linalg.solve(inverse[np.ix_(own, own)], duals[own])
    return scores
