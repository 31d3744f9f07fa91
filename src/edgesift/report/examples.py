"""Images to look at: the most confident mistakes, and the easy and hard ones."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

from edgesift.images import LabelledImages
from edgesift.images.decode.pixels import scaled_down, to_picture
from edgesift.model import Array
from edgesift.model.class_maps import NO_CELL
from edgesift.preprocessing import Box
from edgesift.runtime import Classifier, Evaluation
from edgesift.runtime.difficulty import easiest_and_hardest

MISTAKES_SHOWN, _EASY_OR_HARD_SHOWN = 24, 6
_THUMBNAIL_SIDE = 160
_LOSSLESS_BYTES = 64 * 64 * 3


@dataclass(frozen=True)
class Example:
    path: str
    label: str
    answer: str
    confidence: float
    exit: int
    thumbnail: str
    """A data URL."""
    where: Box | None
    """The answer's strongest cell, in shares of the thumbnail."""


def examples(
    classifier: Classifier, images: LabelledImages, evaluation: Evaluation, path_of: Callable[[int], str]
) -> list[list[Example]]:
    """The most confident mistakes, the easiest images and the hardest."""

    def example(index: int) -> Example:
        pixels, answer, stage = (
            images.pixels([index])[0],
            evaluation.answers[index],
            int(evaluation.exits[index]),
        )
        where = None
        if class_map := classifier.class_maps[stage]:
            ((_, _, cells),) = classifier.stages_with_cells(pixels, [stage])
            where = None if cells[answer] == NO_CELL else class_map.box(int(cells[answer]))
        return Example(
            path_of(index),
            classifier.classes[evaluation.labels[index]],
            classifier.classes[answer],
            float(evaluation.confidences[index]),
            stage,
            thumbnail(pixels),
            where,
        )

    groups = evaluation.mistakes[:MISTAKES_SHOWN], *easiest_and_hardest(evaluation, _EASY_OR_HARD_SHOWN)
    return [list(map(example, chosen)) for chosen in groups]


def thumbnail(pixels: Array) -> str:
    image = scaled_down(to_picture(pixels), _THUMBNAIL_SIDE)
    # JPEG's blocks would show in a tiny image once it is enlarged.
    kind = "png" if pixels.size <= _LOSSLESS_BYTES else "jpeg"
    file = io.BytesIO()
    image.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
