"""Per-channel int8 weight quantisation, with bias correction, and GPTQ for a layer that reads the image."""

import math
from dataclasses import replace

import numpy as np

from edgesift.model.interpreter import windows
from edgesift.model.ops import Conv
from edgesift.model.saturation import RUN_LIMIT, run_peaks, spans
from edgesift.model.tensor import MIN_SCALE, Array

_MOST_TAPS_TO_CORRELATE, _PATCHES = 256, 20_000
_DAMPING = 0.003


def round_weights(conv: Conv, input_means: Array, covariance: Array | None = None) -> Conv:
    """The int8 layer for float weights that act on stored values, whose means are given by channel."""
    magnitudes = np.abs(conv.weights).reshape(len(conv.weights), -1)
    # A channel whose weights all but vanished must not blow up its bias, nor a very wide one its sum.
    needed = np.maximum(np.abs(conv.bias) / 2**22, 255 * magnitudes.sum(axis=1) / 2**30)
    scales = np.maximum(np.maximum(magnitudes.max(axis=1) / 127, needed), MIN_SCALE).astype(np.float32)
    # Depthwise layers take no byte products, and so can have the whole range.
    limit = np.inf if conv.is_depthwise else RUN_LIMIT
    scales = np.maximum(scales, run_peaks(spans(conv.weights)) / limit)[:, None, None, None]
    weights, over = np.empty(conv.weights.shape, np.float32), np.arange(len(scales))
    while len(over):
        weights[over] = _rounded(conv.weights[over] / scales[over], covariance)
        over = over[run_peaks(spans(weights[over])) > limit]
        scales[over] *= np.float32(1.01)
    # Bias correction: rounding shifts each channel's mean output, and the bias shifts it back.
    drift = ((weights * scales - conv.weights) * conv.per_weight(input_means)).sum(axis=(1, 2, 3))
    bias = np.rint((conv.bias - drift) / scales.ravel().astype(np.float64))
    return replace(
        conv, weights=weights.astype(np.int8), bias=bias.astype(np.int32), weight_scales=scales.ravel()
    )


def patch_covariance(conv: Conv, pixels: Array) -> Array | None:
    """Of the pixels under a first layer's window, or None if these images cannot tell it."""
    taps = conv.weights[0].size
    if conv.groups > 1 or taps > _MOST_TAPS_TO_CORRELATE:
        return None
    patches = windows(pixels.astype(np.int16) - np.array(conv.centre or 0, np.int16), conv.window)
    count = math.prod(patches.shape[:3])
    chosen = np.random.default_rng(0).choice(count, min(count, _PATCHES), replace=False)
    rows = patches[np.unravel_index(chosen, patches.shape[:3])].reshape(-1, taps)
    return np.atleast_2d(np.cov(rows, rowvar=False)) if len(rows) >= 10 * taps else None


def _rounded(weights: Array, covariance: Array | None) -> Array:
    """With the inputs' covariance, GPTQ (Frantar and others): each weight makes up for earlier errors.

    Neighbouring pixels are so alike that plain rounding errors add up in a first layer.
    """
    if covariance is None:
        return np.rint(weights)
    rows = weights.reshape(len(weights), -1).astype(np.float64)
    live = rows != 0  # A pruned weight makes up for nothing.
    damped = covariance + (_DAMPING * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    spread = np.linalg.cholesky(np.linalg.inv(damped)).T
    for index in range(len(spread)):
        error = rows[:, index] - np.rint(rows[:, index]).clip(-127, 127) * live[:, index]
        rows[:, index:] -= np.outer(error / spread[index, index], spread[index, index:])
    return np.rint(rows).reshape(weights.shape)
