"""From a float model to int8: weights by channel, activations by tensor, normalisation folded away."""

from dataclasses import replace

import numpy as np

from edgesift.model.model import Model
from edgesift.model.ops import IMAGE, Affine, Conv, Elementwise, MaxPool, Op
from edgesift.model.ranges import Observed, observe
from edgesift.model.runs import RUN_LIMIT, run_peaks, spans
from edgesift.model.tensor import FLOAT, MIN_SCALE, PIXELS, Array, Encoding, require


def quantize(model: Model, pixels: Array) -> Model:
    """The int8 form of a float model, with ranges from a few hundred real images (N, H, W, C)."""
    require(all(op.encoding == FLOAT for op in model.ops), "only a float model can be quantised")
    require(len(pixels), "quantising needs at least one image")
    observed = observe(model, pixels)
    encodings = _choose_encodings(model, observed)
    folded = {op.name: op for op in model.ops if isinstance(op, Affine) and _can_fold(model, op)}

    def convert(op: Op) -> Op:
        op = replace(op, encoding=encodings[op.name])
        if not isinstance(op, Conv):
            return op
        if op.inputs[0] in folded:
            op = _fold_normalisation(op, folded[op.inputs[0]])
        source = op.inputs[0]
        return _round_weights(
            op, encodings[source], observed[source].channel_means - np.array(op.centre or 0)
        )

    stages = (
        replace(stage, ops=tuple(convert(op) for op in stage.ops if op.name not in folded))
        for stage in model.stages
    )
    return replace(model, stages=tuple(stages))


def _choose_encodings(model: Model, observed: dict[str, Observed]) -> dict[str, Encoding]:
    """uint8 between layers. A value that only feeds the next elementwise step stays float, in its reader's units."""
    logits = {stage.logits for stage in model.stages}
    encodings = {IMAGE: PIXELS}
    has_float_input: set[str] = set()
    for op in reversed(model.ops):
        readers = model.readers[op.name]
        reader = readers[0] if len(readers) == 1 else None
        if op.name in logits:
            encodings[op.name] = FLOAT
        elif isinstance(reader, MaxPool):
            encodings[op.name] = encodings[reader.name]
        elif isinstance(reader, Elementwise) and reader.name not in has_float_input:
            has_float_input.add(reader.name)
            encodings[op.name] = Encoding("float32", encodings[reader.name].scale)
        else:
            encodings[op.name] = observed[op.name].encoding()
    for op in model.ops:
        if isinstance(op, MaxPool) and op.name not in logits:
            encodings[op.name] = encodings[op.inputs[0]]
    return encodings


def _can_fold(model: Model, op: Affine) -> bool:
    """Whether this is the image's normalisation, and some pixel value can stand for its zero."""
    readers = model.readers[op.name]
    if op.inputs != (IMAGE,) or not readers or not op.gain.all():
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
        conv, inputs=(IMAGE,), weights=weights, bias=bias, centre=tuple(int(value) for value in centre)
    )


def _round_weights(conv: Conv, source: Encoding, input_means: Array) -> Conv:
    magnitudes = np.abs(conv.weights).reshape(len(conv.weights), -1)
    # A channel whose weights all but vanished must still hold its bias in 32 bits.
    needed = (np.abs(conv.bias) / source.scale + 255 * magnitudes.sum(axis=1)) / 2**30
    scales = np.maximum.reduce([magnitudes.max(axis=1) / 127, needed, np.full(len(needed), MIN_SCALE)])
    scales = _bound_runs(conv.weights, scales.astype(np.float32))
    weights = np.rint(conv.weights / scales[:, None, None, None])
    # Rounding shifts each channel's mean output; the bias shifts it back.
    drift = ((weights * scales[:, None, None, None] - conv.weights) * conv.per_weight(input_means)).sum(
        axis=(1, 2, 3)
    )
    bias = np.rint((conv.bias - drift) / (scales.astype(np.float64) * source.scale))
    return replace(conv, weights=weights.astype(np.int8), bias=bias.astype(np.int32), weight_scales=scales)


def _bound_runs(weights: Array, scales: Array) -> Array:
    """Raise each scale until the rounded weights keep the bound of `runs`."""
    in_spans = spans(weights)
    scales = np.maximum(scales, run_peaks(in_spans) / RUN_LIMIT)
    over = np.arange(len(scales))
    while len(over := over[run_peaks(np.rint(in_spans[over] / scales[over, None, None])) > RUN_LIMIT]):
        scales[over] *= np.float32(1.01)
    return scales
