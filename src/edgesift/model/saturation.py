"""The int16 saturation bound, which keeps vpmaddubsw and smlal exact on CPUs without a byte dot product.

Such a CPU multiplies a word of four input bytes by four weights and leaves two 16-bit sums, one for each half
of the word. If the weights that meet in a sum are small enough, a run of several words can be added before
anything is widened. The quantiser chooses scales that make it so; the compiler checks, and takes a slower way
if not.
"""

import numpy as np

from edgesift.model.tensor import Array

WORD_BYTES = 4
RUN_WORDS = 4
RUN_LIMIT = 128
"""255 × 128 is the most that fits int16."""


def spans(weights: Array) -> Array:
    """Weights as (outputs, spans, weights in a span), where a span meets bytes that lie side by side.

    That is one tap's channels or, where those would not fill a word, a whole row of taps.
    """
    outputs, _, columns, channels = weights.shape
    return weights.reshape(outputs, -1, channels * (columns if channels < WORD_BYTES else 1))


def run_peaks(span_weights: Array, words: int = RUN_WORDS) -> Array:
    """For each output, the largest sum of like-signed weights that meet in one 16-bit sum."""
    padding = -span_weights.shape[-1] % (words * WORD_BYTES)
    runs = np.pad(span_weights, ((0, 0), (0, 0), (0, padding))).reshape(
        len(span_weights), -1, WORD_BYTES * words
    )
    halves = (np.arange(WORD_BYTES * words)[:, None] // 2 % 2 == np.arange(2)).astype(np.float32)
    runs = runs.astype(np.float32)
    peaks: Array = (np.abs(runs) @ halves + np.abs(runs @ halves)).max(axis=(1, 2)) / 2
    return peaks
