"""The one model type. Building a Model checks it, so compiled code can trust every shape in it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from edgesift.errors import ModelError
from edgesift.model.conformal_scores import Scores
from edgesift.model.familiarity import Familiarity
from edgesift.model.ops import IMAGE, Activation, Binarize, Conv, Op, Resize
from edgesift.model.stage import Speed, Stage, exit_for
from edgesift.model.tensor import PIXELS, StoredArray, Tensor, require
from edgesift.preprocessing import Preprocessing

MAX_STAGES = 16
MAX_OPS = 10_000
MAX_CLASSES = 100_000
MAX_TENSOR_VALUES = 2**27
BACKGROUND_NAMES = ("empty", "blank", "background", "none", "nothing")


@dataclass(frozen=True)
class Round:
    epoch: Annotated[float, Field(ge=0, le=1e9)]
    parameters: Annotated[int, Field(ge=0, le=2**40)]
    accuracy: Annotated[float, Field(ge=0, le=1)]
    """On validation images."""
    growing: bool
    chosen: bool = False


@dataclass(frozen=True, eq=False)
class Model:
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    stages: tuple[Stage, ...]
    seen: StoredArray | None = None
    """Fingerprints of the images that shaped the model, a row of bytes each."""
    held_out: int = 0
    """How many of the last rows of `seen` fitted no weights, so that a cascade may be calibrated on them."""
    notes: dict[str, str | int | float] = field(default_factory=dict)
    """How the model was made, for people to read."""
    scores: Scores | None = None
    """Conformal scores of the calibration images, from which a gateway keeps a recall."""
    rounds: tuple[Round, ...] = ()
    """How the network grew and was pruned, if it did."""
    familiar: Familiarity | None = None
    """Statistics of the training images, for out-of-distribution detection."""
    background: str | None = None
    """The class that has no subject, or "" if each has one. By default, any in `BACKGROUND_NAMES`."""

    def __post_init__(self) -> None:
        count = len(self.classes)
        require(2 <= count <= MAX_CLASSES, f"a model needs 2 to {MAX_CLASSES} classes, not {count}")
        require(len(set(self.classes)) == count, "each class needs a name of its own")
        require(
            self.background in (None, "", *self.classes), f"the background {self.background!r} is not a class"
        )
        require(1 <= len(self.stages) <= MAX_STAGES, f"a model needs 1 to {MAX_STAGES} stages")
        require(len(self.ops) <= MAX_OPS, f"a model may have {MAX_OPS} ops, not {len(self.ops)}")
        require(self.stages[-1].stop is None, "the last stage always stops, so it takes no stop rule")
        require(
            self.seen is None or (self.seen.dtype == np.uint8 and self.seen.ndim == 2),
            "fingerprints must be rows of bytes",
        )
        seen = 0 if self.seen is None else len(self.seen)
        require(0 <= self.held_out <= seen, f"{self.held_out} of {seen} fingerprints cannot be held out")
        for index, stage in enumerate(self.stages):
            logits = self.tensors[stage.logits]
            require(
                logits.shape == (1, 1, count) and logits.encoding.is_plain_float,
                f"stage {index} must end in {count} unscaled float logits, not "
                f"{logits.encoding.dtype} of {logits.shape}",
            )
            if stage.policy:
                stage.policy.check(count)
        if self.scores:
            self.scores.check(len(self.stages), count)
        if self.familiar:
            self.familiar.check(self.preprocessing.shape)

    @cached_property
    def background_index(self) -> int | None:
        if self.background is None:
            return next(
                (k for k, name in enumerate(self.classes) if name.casefold() in BACKGROUND_NAMES), None
            )
        return self.classes.index(self.background) if self.background else None

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for stage in self.stages for op in stage.ops)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        tensors = {IMAGE: Tensor(self.preprocessing.shape, PIXELS, is_picture=True)}
        for op in self.ops:
            try:
                require(op.name not in tensors, "the name is taken")
                for name in op.inputs:
                    require(name in tensors, f"its input {name!r} is not written before it")
                shape = op.output_shape(*(tensors[name] for name in op.inputs))
                require(math.prod(shape) <= MAX_TENSOR_VALUES, f"an output of {shape} has over 2^27 values")
                op.encoding.check(shape[2])
            except ModelError as error:
                raise ModelError(f"op {op.name!r}: {error}") from None
            tensors[op.name] = Tensor(shape, op.encoding, is_picture=isinstance(op, Resize))
        return tensors

    @cached_property
    def readers(self) -> dict[str, list[Op]]:
        """For each tensor, the ops that read it; twice, if an op reads it twice."""
        readers: dict[str, list[Op]] = {name: [] for name in self.tensors}
        for op in self.ops:
            for name in op.inputs:
                readers[name].append(op)
        return readers

    def is_dense(self, op: Op) -> bool:
        return (
            isinstance(op, Conv)
            and op.groups == 1
            and op.areas is None
            and op.window.covers(self.tensors[op.inputs[0]].shape)
        )

    def input_levels(self, op: Op) -> tuple[int, ...]:
        """For a layer of binary weights on binarized values, their levels; for any other op, none."""
        source = self._writers.get(op.inputs[0])
        return source.levels if isinstance(source, Binarize) and isinstance(op, Conv) and op.is_binary else ()

    @cached_property
    def _writers(self) -> dict[str, Op]:
        return {op.name: op for op in self.ops}

    def describe(self, op: Op) -> str:
        """What an op is, in a word or three."""
        kind = "binary " * op.is_binary + "sparse " * op.is_sparse if isinstance(op, Conv) else ""
        match op:
            case Conv() if self.is_dense(op):
                return f"{kind}dense"
            case Conv():
                rows, columns = op.window.size
                return f"{kind}{'depthwise' if op.is_depthwise else 'conv'} {rows}×{columns}"
            case Binarize():
                return f"binarize to {len(op.levels)} bit{'s' * (len(op.levels) > 1)}"
            case Activation():
                return op.function.replace("_", " ")
            case _:
                return op.kind.replace("_", " ")

    def rewritten(self, rewrite: Callable[[Op], Iterable[Op]]) -> Self:
        """The model with each op replaced by those that `rewrite` gives for it."""
        stages = (replace(s, ops=tuple(new for op in s.ops for new in rewrite(op))) for s in self.stages)
        return replace(self, stages=tuple(stages))

    def exits(self, speed: Speed) -> tuple[int, ...]:
        """The stages that may answer at a speed, in order."""
        last = exit_for(speed, len(self.stages))
        early = [index for index in range(last) if speed == "auto" and self.stages[index].stop]
        return (*early, last)

    def ops_for(self, exits: Iterable[int]) -> list[Op]:
        """The ops that these stages' logits depend on, in running order."""
        return needed_for(self.ops, (self.stages[index].logits for index in exits))


def needed_for(ops: Sequence[Op], tensors: Iterable[str]) -> list[Op]:
    """Those of the ops that the tensors depend on, in running order."""
    needed = set(tensors)
    for op in reversed(ops):
        if op.name in needed:
            needed.update(op.inputs)
    return [op for op in ops if op.name in needed]


def split_into_stages(ops: Sequence[Op], logits: Sequence[str]) -> list[tuple[Op, ...]]:
    """Each op goes to the first of these outputs that needs it."""
    stages = []
    for index, name in enumerate(logits):
        own = tuple(needed_for(ops, [name]))
        require(own, f"output {index} is already part of an earlier output: return the earliest exit first")
        stages.append(own)
        ops = [op for op in ops if op not in own]
    return stages
