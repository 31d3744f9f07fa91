"""The exceptions that edgesift raises on purpose. Each message is one line that names the cause."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class EdgesiftError(Exception):
    """The root of every mistake that a user can mend."""


class ImageError(EdgesiftError):
    """A file or array is not a usable image."""


class DataError(EdgesiftError):
    """A labelled set cannot be used."""


class ModelError(EdgesiftError):
    """A model or its file breaks a rule."""


def first_problem(error: "ValidationError") -> str:
    """Pydantic's first complaint as one line, such as "student.width: Input should be ..."."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def listed(classes: Sequence[str], most: int = 20) -> str:
    return ", ".join(classes[:most]) + (", ..." if len(classes) > most else "")
