"""A linear latency model for each kind of kernel, fitted on a device, to predict its times elsewhere."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from edgesift.compiler.kernels.resize import ResizeKernel
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import EVERY_TARGET, host_target
from edgesift.errors import EdgesiftError, first_problem
from edgesift.files import replacing
from edgesift.model import Array, Model
from edgesift.runtime.classifier import load
from edgesift.runtime.profiling.layers import time_layers

_ANY_CONVOLUTION, _ANY_OTHER = "any convolution", "any other"
_FIT_ROUNDS = 3000
_LEAST_US = 1.0
"""A shorter reading is mostly the clock's own noise."""
_Rates = Annotated[list[Annotated[float, Field(ge=0, le=1e9)]], Field(min_length=5, max_length=5)]


class Device(BaseModel, extra="forbid", frozen=True):
    version: Literal[1] = 1
    target: str
    kinds: dict[str, _Rates]
    """Microseconds for each of the features that `_features` counts."""

    @classmethod
    def measure(cls, models: Iterable[Model], target: str | None = None) -> Self:
        """On this machine, which should be idle."""
        chosen, rows = host_target(target), defaultdict(list)
        for model in models:
            times = time_layers(load(model, chosen.name), np.zeros(model.preprocessing.shape, np.uint8))
            for layer, (kinds, features) in _features(Schedule(model, chosen)).items():
                for kind in kinds:
                    rows[kind].append([*features, times[layer]])
        name = next(name for name, each in EVERY_TARGET.items() if each == chosen)
        return cls(target=name, kinds={kind: _fit_rates(np.array(own)) for kind, own in rows.items()})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            device = cls.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
        except ValidationError as error:
            raise EdgesiftError(f"{path} is not from bench --profile: {first_problem(error)}") from None
        if device.target not in EVERY_TARGET or not {_ANY_CONVOLUTION, _ANY_OTHER} <= device.kinds.keys():
            raise EdgesiftError(f"{path} is not from this version's bench --profile: make it again")
        return device

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(self.model_dump_json(indent=1).encode())

    def time_layers(self, model: Model) -> dict[str, float]:
        """What `runtime.time_layers` would give on the device."""
        layers = _features(Schedule(model, EVERY_TARGET[self.target]))
        return {
            layer: float(np.dot(self.kinds.get(own) or self.kinds[family], features))
            for layer, ((own, family), features) in layers.items()
        }


def _features(schedule: Schedule) -> dict[str, tuple[tuple[str, str], list[float]]]:
    """Each layer's kind and family; and its cycles, values read, steps, bytes of weights and calls."""
    found: dict[str, tuple[tuple[str, str], list[float]]] = {}
    for layer, kernel in schedule.kernels.items():
        calls = [call for call in schedule.calls if call.layer == layer]
        values = steps = 0.0
        for call in calls:
            written, *read = (np.prod(schedule.model.tensors[each.tensor].shape) for each in call.buffers)
            epilogue = getattr(call.kernel, "epilogue", None)
            values += sum(read)
            steps += written * len(epilogue.steps) if epilogue else written * isinstance(kernel, ResizeKernel)
        constants = sum(len(call.constants.data) for call in calls)
        kinds = kernel.kind, _ANY_CONVOLUTION if layer in schedule.cycles else _ANY_OTHER
        found[layer] = kinds, [schedule.cycles.get(layer, 0), values, steps, constants, len(calls)]
    return found


def _fit_rates(rows: Array) -> list[float]:
    """Non-negative least squares, by multiplicative updates. Slow layers count for a little more."""
    rows = rows / np.maximum(rows[:, -1:], _LEAST_US) ** 0.75
    features, times = rows[:, :-1], rows[:, -1]
    rates = times.sum() / np.maximum(features.sum(axis=0), 1e-9) * features.any(axis=0) / features.shape[1]
    for _ in range(_FIT_ROUNDS):
        rates *= features.T @ times / np.maximum(features.T @ (features @ rates), 1e-300)
    return [float(f"{rate:.4g}") for rate in rates]
