"""The model's probabilities, as log-odds, which still rank images where a probability has rounded to 1."""

import math
from collections.abc import Iterator

import numpy as np

from edgesift.images import LabelledImages
from edgesift.model import Array
from edgesift.model.scores import log_odds
from edgesift.runtime import Classifier

_BATCH_PIXEL_BYTES = 2**25
_BATCH_LOGITS = 2**19


def batches_of_odds(classifier: Classifier, images: LabelledImages) -> Iterator[tuple[slice, Array]]:
    """Log-odds (n, classes) at speed auto, a batch at a time, since those of all images may not fit."""
    model = classifier.model
    temperatures = np.array([stage.temperature for stage in model.stages])
    fitting = _BATCH_PIXEL_BYTES // math.prod(model.preprocessing.shape), _BATCH_LOGITS // len(model.classes)
    step = min(fitting)
    for start in range(0, len(images), step):
        batch = slice(start, start + step)
        result = classifier.run(images.pixels(batch))
        yield batch, log_odds(np.nan_to_num(result.logits) / temperatures[result.exit, None])


def probability(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2
