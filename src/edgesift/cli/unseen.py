"""The images on which `eval`, `report` and `bench` evaluate a model."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgesift.cli.output import tell
from edgesift.errors import DataError, listed

if TYPE_CHECKING:
    from edgesift.images import LabelledImages
    from edgesift.model import Model


@dataclass(frozen=True)
class Unseen:
    images: "LabelledImages"
    already_seen: int
    skipped: list[str]
    unknown: dict[str, int]
    """How many images there are of each class that the model lacks. Only `with_unknown` has them."""
    with_unknown: "LabelledImages"


def unseen_images(model: "Model", data: Path) -> Unseen:
    """The test split if the data has one, otherwise all of it, without the images that shaped the model."""
    from edgesift.images import open_data

    images, skipped = open_data(data).for_evaluation(model.preprocessing)
    for reason in skipped:
        tell(f"skipped {reason}")
    seen = images.seen_in(model.seen)
    if seen.all():
        raise DataError(
            f"the model was made from all {len(images):,} images in {data}, so they cannot test it"
        )
    if seen.any():
        tell(f"left out {seen.sum():,} images that the model was made from")
    images, known = images.subset(~seen), set(model.classes)
    names = [images.classes[label] for label in images.labels.tolist()]
    unknown = Counter(name for name in names if name not in known)
    if unknown.total() == len(images):
        raise DataError(
            f"the model knows none of the data's classes, such as {names[0]!r}; "
            f"it knows {listed(model.classes)}"
        )
    if unknown:
        tell(
            f"the accuracy leaves out {unknown.total():,} images of classes that the model lacks: "
            f"{listed(list(unknown))}"
        )
    scored = images.subset([at for at, name in enumerate(names) if name in known])
    return Unseen(scored, int(seen.sum()), skipped, dict(unknown), images)
