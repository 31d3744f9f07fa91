"""Post-training quantisation (PTQ) to int8 weights and uint8 activations, with scales by channel.

Binary weights and activations are whole numbers already, and keep their exact values.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgesift.model.interpreter import run_ops
from edgesift.model.model import Model
from edgesift.model.ops import (
    IMAGE,
    Affine,
    Binarize,
    Concat,
    Conv,
    Elementwise,
    LayerNorm,
    MaxPool,
    Op,
    Resize,
)
from edgesift.model.quantize.binary_thresholds import with_integer_thresholds
from edgesift.model.quantize.observers import observe
from edgesift.model.quantize.weights import patch_covariance, round_weights
from edgesift.model.tensor import FLOAT, MAX_SCALE, MIN_SCALE, PIXELS, Array, Encoding, require

_OWN_RANGE_SHARE, _OWN_RANGE_SHARE_WHEN_MIXED = 0.9, 0.6


def quantize(model: Model, pixels: Array) -> Model:
    """The int8 form of a float model, with ranges from a few hundred real images (N, H, W, C)."""
    return Quantizer(model, pixels).quantize()


class Quantizer:
    """Observes the images once, and then makes int8 models that keep any chosen layers in float."""

    def __init__(self, model: Model, pixels: Array) -> None:
        require(
            all(op.encoding.is_plain_float or isinstance(op, Resize) for op in model.ops),
            "only a float model can be quantised",
        )
        require(len(pixels), "quantising needs at least one image")
        self.model = model
        self._pictures = run_ops(model, pixels, (op for op in model.ops if isinstance(op, Resize)))
        self._observed = observe(model, pixels)

    def quantize(self, keep_float: Collection[str] = ()) -> Model:
        """A layer in `keep_float` reads floats, and so do the other layers that read the same tensor."""
        model = self.model
        encodings = self._encodings(keep_float)
        folded = {
            op.name: op
            for op in model.ops
            if isinstance(op, Affine) and not encodings[op.name].is_float and _can_fold(model, op)
        }

        def convert(op: Op) -> list[Op]:
            op, source = replace(op, encoding=encodings[op.name]), encodings[op.inputs[0]]
            if isinstance(op, Binarize):
                return [replace(op, thresholds=op.thresholds / source.scales)]
            if not isinstance(op, Conv) or source.is_float:
                return [op]
            binary = op.is_binary
            if op.inputs[0] in folded:
                op = _fold_normalisation(op, folded[op.inputs[0]])
            scales, means = encodings[op.inputs[0]].scales, self._observed[op.inputs[0]].means
            op = replace(op, weights=op.weights * op.per_weight(scales))
            if binary and (exact := _as_signs(op)):
                return exact
            picture = self._pictures.get(op.inputs[0])
            covariance = None if picture is None else patch_covariance(op, picture)
            return [round_weights(op, means / scales - np.array(op.centre or 0), covariance)]

        return with_integer_thresholds(model.rewritten(lambda op: [] if op.name in folded else convert(op)))

    def _encodings(self, keep_float: Collection[str]) -> dict[str, Encoding]:
        """uint8 between layers. A value that only feeds an elementwise op stays float, in that op's units."""
        model = self.model
        plain = {stage.logits for stage in model.stages} | {
            op.inputs[0] for op in model.ops if op.name in keep_float
        }
        encodings = {IMAGE: PIXELS, **_exact_encodings(model, plain)}
        has_float_input: set[str] = set()
        for op in reversed(model.ops):
            readers, shape = model.readers[op.name], model.tensors[op.name].shape
            reader = readers[0] if len(readers) == 1 else None
            if op.name in encodings:
                continue
            if isinstance(op, Resize):
                encodings[op.name] = PIXELS
            elif op.name in plain or (
                isinstance(reader, Elementwise) and model.tensors[reader.name].shape != shape
            ):
                encodings[op.name] = FLOAT
            elif isinstance(reader, LayerNorm):
                # It would magnify the rounding of positions whose values are all small.
                encodings[op.name] = FLOAT
            elif isinstance(reader, MaxPool):
                encodings[op.name] = encodings[reader.name]
            elif (
                isinstance(reader, Elementwise)
                and reader.name not in has_float_input
                and not isinstance(op, Concat)
            ):
                has_float_input.add(reader.name)
                encodings[op.name] = Encoding("float32", encodings[reader.name].scales)
            else:
                # A channel's scale moves into the weights that read it. That is free where they read no other
                # channel; where they do, narrow-range channels leave those weights less of their own range.
                mixed = any(isinstance(reader, Conv) and reader.weights.shape[3] > 1 for reader in readers)
                share = _OWN_RANGE_SHARE_WHEN_MIXED if mixed else _OWN_RANGE_SHARE
                if any(isinstance(reader, Conv) and reader.is_binary for reader in readers):
                    share = 0
                encodings[op.name] = self._observed[op.name].encoding(share)
        return encodings


def _exact_encodings(model: Model, plain: Collection[str]) -> dict[str, Encoding]:
    """Whole steps for binarized values, and floats on the way to them, where rounding would flip signs."""
    encodings: dict[str, Encoding] = {}
    for op in model.ops:
        if isinstance(op, Binarize) and op.name not in plain:
            encodings[op.name] = op.exact_encoding
        elif isinstance(op, MaxPool) and op.inputs[0] in encodings and op.name not in plain:
            encodings[op.name] = encodings[op.inputs[0]]
    on_the_way: set[str] = set()
    for op in reversed(model.ops):
        readers = model.readers[op.name]
        if (
            any(isinstance(reader, Binarize) or reader.name in on_the_way for reader in readers)
            and not any(isinstance(reader, Conv) for reader in readers)
            and not isinstance(op, Resize)
        ):
            encodings.setdefault(op.name, FLOAT)
            on_the_way |= set() if isinstance(op, Conv) else {op.name}
    return encodings


def _as_signs(conv: Conv) -> list[Op]:
    """An integer layer of ±1, if the weights all have one size. A bias follows in float, to stay exact."""
    size = np.abs(conv.weights).max()
    if np.abs(conv.weights).min() != size or not MIN_SCALE <= size <= MAX_SCALE:
        return []
    ones = np.ones(len(conv.weights), np.float32)
    signs = replace(
        conv,
        weights=np.sign(conv.weights).astype(np.int8),
        bias=np.zeros(len(ones), np.int32),
        weight_scales=ones * np.float32(size),
    )
    if not conv.bias.any():
        return [signs]
    signs = replace(signs, name=f"{conv.name}.sums", encoding=FLOAT)
    offset = conv.bias.astype(np.float32)
    return [
        signs,
        Affine(name=conv.name, inputs=(signs.name,), encoding=conv.encoding, gain=ones, offset=offset),
    ]


def _can_fold(model: Model, op: Affine) -> bool:
    """Whether this is the image's normalisation, and some pixel value can stand for its zero."""
    readers = model.readers[op.name]
    if not model.tensors[op.inputs[0]].is_picture or not readers or not op.gain.all():
        return False
    mean = -op.offset / op.gain
    return all(isinstance(reader, Conv) for reader in readers) and bool(
        ((mean > -0.5) & (mean < 255.5)).all()
    )


def _fold_normalisation(conv: Conv, normalisation: Affine) -> Conv:
    """Padding becomes the whole pixel value nearest the mean; the bias takes what is left of the mean."""
    mean = -normalisation.offset.astype(np.float64) / normalisation.gain
    centre = np.rint(mean)
    weights = conv.weights * conv.per_weight(normalisation.gain)
    bias = conv.bias + (weights * conv.per_weight(centre - mean)).sum(axis=(1, 2, 3))
    return replace(
        conv,
        inputs=normalisation.inputs,
        weights=weights,
        bias=bias,
        centre=tuple(int(value) for value in centre),
    )
