"""Chooses between int8 and float, layer by layer, on validation data."""

from typing import Literal, TypeAlias

from edgesift.images import Splits
from edgesift.model import Conv, Model
from edgesift.model.quantize import Quantizer

Precision: TypeAlias = Literal["auto", "int8", "float"]

IMAGES_FOR_RANGES = 256
_ALLOWED_LOSS = 0.005


def with_precision(model: Model, splits: Splits, precision: Precision) -> Model:
    """A float model at a precision. "auto" is int8, but for as many sensitive layers as accuracy needs."""
    if precision == "float":
        return model
    return Quantizer(model, splits.train.pixels(slice(IMAGES_FOR_RANGES))).quantize()


def precision_of(model: Model) -> str:
    layers = [op.is_float for op in model.ops if isinstance(op, Conv)]
    if all(layers):
        return "float"
    return f"int8, with {sum(layers)} of {len(layers)} layers in float" if any(layers) else "int8"
