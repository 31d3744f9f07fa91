"""Stages, the rules that stop at one, and the speeds that choose among them."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np
from pydantic import Discriminator

from edgesift.errors import EdgesiftError
from edgesift.model.ops import Op
from edgesift.model.policy import Policy
from edgesift.model.tensor import MAX_SCALE, Array, require

Speed: TypeAlias = Literal["auto", "fast", "medium", "slow"]
SPEEDS: tuple[Speed, ...] = get_args(Speed)

_EXP_STEPS_PER_NAT = 32
EXP_TABLE = np.rint(2.0**20 * np.exp(-np.arange(512) / _EXP_STEPS_PER_NAT)).astype(np.int64)
"""exp(−x) in fixed point. A table, because no two maths libraries round exp alike."""


@dataclass(frozen=True)
class Threshold:
    """Stop when the top class's probability is at least `confidence`."""

    confidence: float
    kind: Literal["threshold"] = "threshold"

    def __post_init__(self) -> None:
        require(0 <= self.confidence <= 1, f"a threshold must be 0 to 1, not {self.confidence}")

    @property
    def level(self) -> float:
        return self.confidence


@dataclass(frozen=True)
class PolicyThreshold:
    """Stop when the score of the stage's policy is at least `level`. At 0, it would stop half of the time."""

    level: float
    kind: Literal["policy"] = "policy"

    def __post_init__(self) -> None:
        require(abs(self.level) <= MAX_SCALE, f"a policy's threshold must be within ±2^30, not {self.level}")


@dataclass(frozen=True, eq=False)
class Stage:
    """Ops in running order, of which the last gives the logits. They may read earlier stages' tensors."""

    ops: tuple[Annotated[Op, Discriminator("kind")], ...]
    stop: Annotated[Threshold | PolicyThreshold, Discriminator("kind")] | None = None
    temperature: float = 1.0
    policy: Policy | None = None

    def __post_init__(self) -> None:
        require(self.ops, "a stage needs at least one op")
        require(
            1e-3 <= self.temperature <= 1e3, f"a temperature must be 0.001 to 1000, not {self.temperature}"
        )
        require(self.policy or not isinstance(self.stop, PolicyThreshold), "the stop rule needs a policy")

    @property
    def logits(self) -> str:
        return self.ops[-1].name

    @property
    def steps_per_logit(self) -> np.float32:
        return np.float32(_EXP_STEPS_PER_NAT / self.temperature)

    @property
    def asked_policy(self) -> Policy | None:
        """A stage may keep a policy that its rule does not ask, for comparison."""
        return self.policy if isinstance(self.stop, PolicyThreshold) else None

    def probabilities(self, logits: Array) -> Array:
        """The classes' probabilities as stop rules see them, for float32 logits of (..., classes)."""
        exps = self._exp(logits)
        probabilities: Array = exps.astype(np.float32) / exps.sum(axis=-1, keepdims=True).astype(np.float32)
        return probabilities

    def confidence(self, logits: Array) -> Array:
        """The top class's probability."""
        confidence: Array = np.float32(EXP_TABLE[0]) / self._exp(logits).sum(axis=-1).astype(np.float32)
        return confidence

    def stops(self, logits: Array) -> Array:
        if self.stop is None:
            return np.zeros(logits.shape[:-1], bool)
        policy = self.asked_policy
        exit_score = policy.score(self.probabilities(logits)) if policy else self.confidence(logits)
        return exit_score >= np.float32(self.stop.level)

    def _exp(self, logits: Array) -> Array:
        steps = (logits.max(axis=-1, keepdims=True) - logits) * self.steps_per_logit + np.float32(0.5)
        exps: Array = EXP_TABLE[np.fmin(steps, len(EXP_TABLE) - 1).astype(np.int32)]
        return exps


def unknown_speed(speed: object) -> EdgesiftError:
    return EdgesiftError(f"the speed must be one of {', '.join(SPEEDS)}, not {speed!r}")


def exit_for(speed: Speed, stages: int) -> int:
    """The last stage that may run at a speed. Only "auto" may stop before it."""
    if speed not in SPEEDS:
        raise unknown_speed(speed)
    return {"fast": 0, "medium": stages // 2}.get(speed, stages - 1)
