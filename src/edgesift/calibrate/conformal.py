"""Calibration scores for split conformal prediction, from which a gateway sets its recall thresholds.

model/conformal_scores.py states the guarantee.
"""

import math

import numpy as np

from edgesift.model import Array, Model, costs
from edgesift.model.conformal_scores import (
    LAST_STEP,
    RIVAL_STEPS_PER_NAT,
    Scores,
    conformal_rank,
    log_odds,
    rival_type,
)

_RIVALS, _ALL_RIVALS_UP_TO = 4, 16
_LEEWAYS = (math.inf, 6, 4, 3, 2, 1.5, 1)
"""Margins in nats. With an infinite one, an exit never drops a frame and so is not run."""
_RECALLS_TRIED = (0.9, 0.93, 0.95, 0.97, 0.99)
_CLASSES_TRIED = 32
_WORK_WEIGHT = 0.05
"""Bandwidth costs more than CPU time: saving 20% of the work is worth forwarding 1% more frames."""


def scores_for(
    model: Model,
    validation_logits: Array,
    validation_labels: Array,
    calibration_logits: Array,
    calibration_labels: Array,
    calibration_visits: Array | None = None,
) -> Scores:
    """Logits are (stages, images, classes). Validation chooses the exits and their leeways."""
    leeways = _choose_leeways(model, validation_logits, validation_labels)
    exits = np.flatnonzero(np.isfinite(leeways)).tolist()
    order = np.argsort(calibration_labels, kind="stable")
    logits, labels = calibration_logits[:, order], calibration_labels[order]
    odds, rivals, steps = zip(*(_describe(_tempered(model, logits, k), labels) for k in exits), strict=True)
    return Scores(
        exits=np.array(exits, np.int32),
        leeways=leeways[exits].astype(np.float32),
        counts=np.bincount(calibration_labels, minlength=len(model.classes)).astype(np.int32),
        odds=np.array(odds, np.float32),
        rivals=np.array(rivals, rival_type(len(model.classes))),
        steps=np.array(steps, np.uint8),
        visits=None if calibration_visits is None else calibration_visits[order].astype(np.int32),
    )


def _tempered(model: Model, logits: Array, index: int) -> Array:
    tempered: Array = np.nan_to_num(logits[index]).astype(np.float64) / model.stages[index].temperature
    return tempered


def _describe(logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    """One exit's part of `Scores.odds`, `rivals` and `steps`."""
    own = np.arange(len(labels)), labels
    odds = log_odds(logits)[own].clip(-1e30, 1e30)
    others = logits.copy()
    others[own] = -np.inf
    others -= others.max(axis=1, keepdims=True)
    classes = logits.shape[1]
    rivals = np.argsort(-others, axis=1)[:, : classes - 1 if classes <= _ALL_RIVALS_UP_TO else _RIVALS]
    nats = np.log(np.exp(others).sum(axis=1, keepdims=True)) - np.take_along_axis(others, rivals, axis=1)
    return odds, rivals, np.ceil(nats * RIVAL_STEPS_PER_NAT).clip(0, LAST_STEP)


def _choose_leeways(model: Model, logits: Array, labels: Array) -> Array:
    """Coordinate descent on the frames forwarded and the work done for a subscriber to one class."""
    leeways = np.array([math.inf] * (len(model.stages) - 1) + [0])
    if len(leeways) == 1 or not len(labels):
        return leeways
    counts = np.bincount(labels)
    tried = np.argsort(-counts, kind="stable")[: min(_CLASSES_TRIED, np.count_nonzero(counts))]
    odds = np.array([log_odds(_tempered(model, logits, k))[:, tried].T for k in range(len(leeways))])
    own = labels == tried[:, None]
    stops = [stage.stops(row) for stage, row in zip(model.stages[:-1], logits, strict=False)]
    answered = np.logical_or.accumulate([*stops, np.ones(len(labels), bool)])
    frames, work = _frames_and_work(model, odds, own, answered, leeways)

    def cost(index: int, leeway: float) -> float:
        trial = np.where(np.arange(len(leeways)) == index, leeway, leeways)
        new_frames, new_work = _frames_and_work(model, odds, own, answered, trial)
        return float(np.mean(new_frames / frames)) + _WORK_WEIGHT * new_work / work

    for index in 2 * list(range(len(leeways) - 1)):
        leeways[index] = _LEEWAYS[np.argmin([cost(index, leeway) for leeway in _LEEWAYS])]
    return leeways


def _frames_and_work(
    model: Model, odds: Array, own: Array, answered: Array, leeways: Array
) -> tuple[Array, float]:
    """Frames forwarded at each recall tried, and the mean work. `odds` is (stages, classes, images).

    `answered` says by which stages speed auto has answered for an image, before which none may drop it.
    """
    exits = sorted({*np.flatnonzero(np.isfinite(leeways)).tolist(), *model.exits("auto")})
    terms = odds[exits] + leeways[exits, None, None]
    thresholds = np.array(
        [
            np.sort(scores[mine])[[max(conformal_rank(int(mine.sum()), r) - 1, 0) for r in _RECALLS_TRIED]]
            for scores, mine in zip(terms.min(axis=0), own, strict=True)
        ]
    )
    so_far = np.minimum.accumulate(np.where(answered[exits, None], terms, np.inf))
    going_on = (so_far[:, None] >= thresholds.T[..., None]).mean(axis=(2, 3))
    spent = [1 + costs.work(model, model.ops_for(exits[:count])) for count in range(1, len(exits) + 1)]
    return going_on[-1], spent[0] + float(np.diff(spent) @ going_on[:-1].mean(axis=1))
