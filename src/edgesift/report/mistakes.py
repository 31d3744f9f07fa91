"""The wrong answers of which the model was surest."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgesift.images import LabelledImages
from edgesift.model import Array
from edgesift.report.odds import probability
from edgesift.runtime import Classifier, Evaluation

MISTAKES_SHOWN = 24
_THUMBNAIL_SIDE = 160
_LOSSLESS_BYTES = 64 * 64 * 3


@dataclass(frozen=True)
class Mistake:
    label: str
    answer: str
    confidence: float
    thumbnail: str
    """A data URL."""


def surest_mistakes(
    classifier: Classifier, images: LabelledImages, evaluation: Evaluation, top_odds: Array
) -> list[Mistake]:
    """`top_odds` has the log-odds of each image's answer."""
    wrong = np.flatnonzero(~evaluation.correct)
    return [
        Mistake(
            classifier.classes[evaluation.labels[index]],
            classifier.classes[evaluation.answers[index]],
            probability(top_odds[index]),
            _thumbnail(images.pixels([index])[0]),
        )
        for index in wrong[np.argsort(-top_odds[wrong], kind="stable")[:MISTAKES_SHOWN]]
    ]


def _thumbnail(pixels: Array) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    # JPEG's blocks would show in a tiny image once it is enlarged.
    kind = "png" if pixels.size <= _LOSSLESS_BYTES else "jpeg"
    file = io.BytesIO()
    image.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
