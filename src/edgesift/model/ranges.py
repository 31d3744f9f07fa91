"""What a float model's tensors hold on real images, and the 8-bit encodings that fit them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edgesift.model.interpreter import evaluate
from edgesift.model.model import Model
from edgesift.model.tensor import MAX_SCALE, MIN_SCALE, Array, Encoding, require

_BATCH_VALUES = 2**24
_SAMPLE_VALUES = 2**18
_HISTOGRAM_BINS = 4096


@dataclass(frozen=True)
class Observed:
    sample: Array
    channel_means: Array

    def encoding(self) -> Encoding:
        """The uint8 encoding with the least squared error. It clips outliers where that pays."""
        low, high = min(float(self.sample.min()), 0.0), max(float(self.sample.max()), 0.0)
        require(np.isfinite(high - low), "the network gives values that are not finite")
        if high - low < 255 * MIN_SCALE:
            return Encoding("uint8")
        counts, edges = np.histogram(self.sample[self.sample != 0], _HISTOGRAM_BINS, (low, high))
        values = (edges[:-1] + edges[1:]) / 2
        kept = np.geomspace(1, 0.1, 24)
        lows, highs = (np.ravel(ends) for ends in np.meshgrid(np.unique(low * kept), np.unique(high * kept)))
        clipped = values - np.clip(values, lows[:, None], highs[:, None])
        errors = clipped**2 @ counts + ((highs - lows) / 255) ** 2 / 12 * counts.sum()
        best = errors.argmin()
        scale = float(np.float32(np.clip((highs[best] - lows[best]) / 255, MIN_SCALE, MAX_SCALE)))
        return Encoding("uint8", scale, min(255, round(-lows[best] / scale)))


def observe(model: Model, pixels: Array) -> dict[str, Observed]:
    """Run the interpreter on uint8 images (N, H, W, C), keeping a random sample of each tensor."""
    random = np.random.default_rng(0)
    batch = max(1, _BATCH_VALUES // sum(int(np.prod(tensor.shape)) for tensor in model.tensors.values()))
    samples, sums = defaultdict(list), defaultdict(list)
    for start in range(0, len(pixels), batch):
        for name, values in evaluate(model, pixels[start : start + batch], model.ops).items():
            share = 1 + _SAMPLE_VALUES * len(values) // len(pixels)
            flat = values.ravel()
            samples[name].append(flat if flat.size <= share else flat[random.integers(flat.size, size=share)])
            sums[name].append(values.mean(axis=(1, 2), dtype=np.float32).sum(axis=0))
    return {
        name: Observed(np.concatenate(samples[name]), np.sum(sums[name], axis=0) / len(pixels))
        for name in samples
    }
