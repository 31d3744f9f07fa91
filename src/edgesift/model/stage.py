"""Stages, the rule that stops at one, and the speeds that choose among them."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np
from pydantic import Discriminator

from edgesift.errors import EdgesiftError
from edgesift.model.ops import Op
from edgesift.model.tensor import Array, require

Speed: TypeAlias = Literal["auto", "fast", "medium", "slow"]
SPEEDS: tuple[Speed, ...] = get_args(Speed)

STEPS_PER_NAT = 32
EXP_TABLE = np.rint(2.0**20 * np.exp(-np.arange(512) / STEPS_PER_NAT)).astype(np.int64)
"""exp(−x) in fixed point. A table, because no two maths libraries round exp alike."""


@dataclass(frozen=True)
class Threshold:
    """Stop when the top class's probability is at least `confidence`."""

    confidence: float
    kind: Literal["threshold"] = "threshold"

    def __post_init__(self) -> None:
        require(0 <= self.confidence <= 1, f"a threshold must be 0 to 1, not {self.confidence}")


@dataclass(frozen=True, eq=False)
class Stage:
    """Ops in running order, of which the last gives the logits. They may read earlier stages' tensors."""

    ops: tuple[Annotated[Op, Discriminator("kind")], ...]
    stop: Threshold | None = None
    temperature: float = 1.0

    def __post_init__(self) -> None:
        require(self.ops, "a stage needs at least one op")
        require(
            1e-3 <= self.temperature <= 1e3, f"a temperature must be 0.001 to 1000, not {self.temperature}"
        )

    @property
    def logits(self) -> str:
        return self.ops[-1].name

    @property
    def steps_per_logit(self) -> np.float32:
        return np.float32(STEPS_PER_NAT / self.temperature)

    def confidence(self, logits: Array) -> Array:
        """The top class's probability as stop rules see it, for float32 logits of (..., classes)."""
        steps = (logits.max(axis=-1, keepdims=True) - logits) * self.steps_per_logit + np.float32(0.5)
        total = EXP_TABLE[np.fmin(steps, len(EXP_TABLE) - 1).astype(np.int32)].sum(axis=-1)
        confidence: Array = np.float32(EXP_TABLE[0]) / total.astype(np.float32)
        return confidence


def unknown_speed(speed: object) -> EdgesiftError:
    return EdgesiftError(f"the speed must be one of {', '.join(SPEEDS)}, not {speed!r}")


def exit_for(speed: Speed, stages: int) -> int:
    """The last stage that may run at a speed. Only "auto" may stop before it."""
    if speed not in SPEEDS:
        raise unknown_speed(speed)
    return {"fast": 0, "medium": stages // 2}.get(speed, stages - 1)
