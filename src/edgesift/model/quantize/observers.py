"""Min-max observers: each tensor's range on calibration images, and the uint8 encoding that fits it."""

import math
from dataclasses import dataclass

import numpy as np

from edgesift.model.interpreter import run_ops
from edgesift.model.model import Model
from edgesift.model.tensor import MAX_SCALE, MIN_SCALE, Array, Encoding, require

_BATCH_VALUES = 2**24
_LEAST_RANGE = 1e-3
"""No channel's range counts as less than this share of the widest."""


@dataclass(frozen=True)
class Observed:
    """By channel."""

    lows: Array
    highs: Array
    means: Array

    def encoding(self, own_share: float) -> Encoding:
        """Each channel's range lies between the whole tensor's (at 0) and its own (at 1), geometrically."""
        require(np.isfinite(self.highs - self.lows).all(), "the network gives values that are not finite")
        below, above = (
            np.maximum(ends, _LEAST_RANGE * ends.max()) ** own_share * ends.max() ** (1 - own_share)
            for ends in (np.maximum(-self.lows, 0), np.maximum(self.highs, 0))
        )
        if (above + below).max() < 255 * MIN_SCALE:
            return Encoding("uint8")
        scales = np.clip((above + below) / 255, MIN_SCALE, MAX_SCALE).astype(np.float32)
        return Encoding("uint8", scales, np.minimum(np.rint(below / scales), 255).astype(np.uint8))


def observe(model: Model, pixels: Array) -> dict[str, Observed]:
    """Run the interpreter on uint8 images (N, H, W, C)."""
    batch = max(1, _BATCH_VALUES // sum(math.prod(tensor.shape) for tensor in model.tensors.values()))
    observed = {name: Observed(np.array(np.inf), np.array(-np.inf), np.array(0.0)) for name in model.tensors}
    for start in range(0, len(pixels), batch):
        for name, values in run_ops(model, pixels[start : start + batch], model.ops).items():
            rows, before = values.reshape(-1, values.shape[-1]), observed[name]
            observed[name] = Observed(
                np.minimum(before.lows, rows.min(axis=0)),
                np.maximum(before.highs, rows.max(axis=0)),
                before.means + rows.mean(axis=0, dtype=np.float32) * len(values) / len(pixels),
            )
    return observed
