"""Images to look at: the most confident mistakes, and the easy and hard ones."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from edgesift.images import LabelledImages
from edgesift.images.decode.pixels import scaled_down, to_picture
from edgesift.model import Array
from edgesift.runtime import Evaluation
from edgesift.runtime.difficulty import easiest_and_hardest

MISTAKES_SHOWN, _EASY_OR_HARD_SHOWN = 24, 6
_THUMBNAIL_SIDE = 160
_LOSSLESS_BYTES = 64 * 64 * 3


@dataclass(frozen=True)
class Example:
    name: str
    label: str
    answer: str
    confidence: float
    exit: int
    thumbnail: str
    """A data URL."""


def examples(classes: Sequence[str], images: LabelledImages, evaluation: Evaluation) -> list[list[Example]]:
    """The most confident mistakes, the easiest images and the hardest."""

    def example(index: int) -> Example:
        return Example(
            # Without its folders, since pages get passed around.
            PurePath(images.name(index)).name,
            classes[evaluation.labels[index]],
            classes[evaluation.answers[index]],
            float(evaluation.confidences[index]),
            int(evaluation.exits[index]),
            thumbnail(images.pixels([index])[0]),
        )

    wrong = np.flatnonzero(~evaluation.correct)
    mistakes = wrong[np.argsort(-evaluation.confidences[wrong], kind="stable")[:MISTAKES_SHOWN]]
    groups = mistakes, *easiest_and_hardest(evaluation, _EASY_OR_HARD_SHOWN)
    return [list(map(example, chosen)) for chosen in groups]


def thumbnail(pixels: Array) -> str:
    image = scaled_down(to_picture(pixels), _THUMBNAIL_SIDE)
    # JPEG's blocks would show in a tiny image once it is enlarged.
    kind = "png" if pixels.size <= _LOSSLESS_BYTES else "jpeg"
    file = io.BytesIO()
    image.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
