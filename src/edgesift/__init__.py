"""Small image classifiers, compiled for the CPU that runs them."""

from typing import TYPE_CHECKING, Any

from edgesift.errors import DataError, EdgesiftError, ImageError, ModelError

if TYPE_CHECKING:
    from edgesift.runtime import Classifier, Prediction, Result, load

__all__ = [
    "Classifier",
    "DataError",
    "EdgesiftError",
    "ImageError",
    "ModelError",
    "Prediction",
    "Result",
    "load",
]


def __getattr__(name: str) -> Any:
    # On demand, so that `send` and `--help` do not wait for NumPy and LLVM.
    if name not in __all__:
        raise AttributeError(f"module 'edgesift' has no attribute {name!r}")
    from edgesift import runtime

    globals()[name] = getattr(runtime, name)
    return globals()[name]
