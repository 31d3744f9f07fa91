"""The part of a frame that holds its subject, for a subscription that asks for no more."""

import numpy as np

from edgesift.gateway.pipeline.types import Match
from edgesift.model import Array
from edgesift.model.interpreter import run_ops
from edgesift.model.model import needed_for
from edgesift.preprocessing import Box
from edgesift.runtime import Classifier

LEAST_CONFIDENCE = 0.9
"""A model that is less sure has often looked at the background."""
STRONG = 0.4
"""A cell is the subject's from this far up between the map's lower quartile and its peak."""
MARGIN, MARGIN_OF_SIZE = 0.1, 0.15
"""On each side: a share of the model's input, and one of the subject's own size."""


def can_be_cropped(match: Match) -> bool:
    """In doubt, the whole frame goes."""
    seen = match.prediction
    return match.matched == seen.label and seen.confidence >= LEAST_CONFIDENCE and not seen.unfamiliar


def subject_box(classifier: Classifier, pixels: Array, index: int, label: str) -> Box | None:
    """Around all of a class's strong cells, since the strongest is often a small part of the subject.

    It is in shares of the input, whose edges its margin may cross. A pooled head has none.
    """
    model, class_map, at = classifier.model, classifier.class_maps[index], classifier.classes.index(label)
    if class_map is None or at == model.background_index:
        return None
    # Compiled code gives only the strongest cell. Stored values will do, as only their spacing counts.
    values = run_ops(model, pixels[None], needed_for(model.ops, [class_map.tensor]))
    scores = values[class_map.tensor][0, ..., at].astype(np.float64)
    floor = np.quantile(scores, 0.25)
    rows, columns = np.nonzero(~(scores < floor + STRONG * (scores.max() - floor)))
    (left, right), (top, bottom) = _widened(class_map.columns[columns]), _widened(class_map.rows[rows])
    return left, top, right, bottom


def _widened(spans: Array) -> tuple[float, float]:
    start, end = float(spans.min()), float(spans.max())
    margin = MARGIN + MARGIN_OF_SIZE * (end - start)
    return start - margin, end + margin
