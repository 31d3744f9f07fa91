"""An accuracy's interval, and the classes that it leaves out, in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgesift.runtime.accuracy import Accuracy

_CLASSES_NAMED = 20


def interval_in_words(accuracy: "Accuracy") -> str:
    counted = f"{accuracy.images:,} images"
    if accuracy.visits < accuracy.images:
        counted = f"the {accuracy.visits:,} visits or bursts in {counted}"
    return f"probably {accuracy.low:.1%} to {accuracy.high:.1%}: a 95% interval that counts {counted}"


def listed(classes: Sequence[str]) -> str:
    return ", ".join(classes[:_CLASSES_NAMED]) + (", ..." if len(classes) > _CLASSES_NAMED else "")
