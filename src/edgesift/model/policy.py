"""The exit policy: a small MLP that reads a stage's class probabilities and says whether to stop there."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgesift.model.tensor import Array, StoredArray, check_array, require

MAX_UNITS = 256
_MAX_LAYERS = 8


@dataclass(frozen=True, eq=False)
class Policy:
    """Dense float32 layers with ReLU between them, from the probabilities and then the largest, to a score.

    The score is the log-odds of stopping. Each layer's weights are (inputs, outputs).
    """

    weights: tuple[StoredArray, ...]
    biases: tuple[StoredArray, ...]

    def check(self, classes: int) -> None:
        require(
            1 <= len(self.weights) == len(self.biases) <= _MAX_LAYERS,
            f"a policy needs 1 to {_MAX_LAYERS} layers, each with weights and a bias",
        )
        inputs = classes + 1
        for weights, bias in zip(self.weights, self.biases, strict=True):
            require(1 <= bias.size <= MAX_UNITS, f"a policy's layer needs 1 to {MAX_UNITS} units")
            check_array("a policy's weights", weights, "float32", (inputs, bias.size))
            check_array("a policy's bias", bias, "float32", (bias.size,))
            inputs = bias.size
        require(inputs == 1, f"a policy must end in one score, not {inputs}")

    @property
    def macs(self) -> int:
        return sum(weights.size for weights in self.weights)

    def score(self, probabilities: Array) -> Array:
        """For float32 (..., classes). The sums run in the order of the inputs, as in compiled code."""
        values = np.concatenate([probabilities, probabilities.max(axis=-1, keepdims=True)], axis=-1)
        for weights, sums in zip(self.weights, self.biases, strict=True):
            for index, row in enumerate(weights):
                sums = sums + values[..., index, None] * row
            values = np.fmax(sums, np.float32(0))
        return sums[..., 0]


def policy_sizes(classes: int) -> list[int]:
    """The inputs and then each layer's units, for a new policy."""
    hidden = 64 if classes < 1000 else MAX_UNITS
    return [classes + 1, hidden, hidden, 1]


def policy_macs(classes: int) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(policy_sizes(classes)))
