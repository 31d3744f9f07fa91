"""The images on which `eval`, `report` and `bench` judge a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgesift.cli.output import tell
from edgesift.errors import DataError

if TYPE_CHECKING:
    from edgesift.images import LabelledImages
    from edgesift.model import Model


@dataclass(frozen=True)
class Unseen:
    images: "LabelledImages"
    already_seen: int
    skipped: list[str]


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
    return Unseen(images.subset(~seen), int(seen.sum()), skipped)
