"""Quantisation-aware training (QAT: Jacob and others, 2018) of an int8 model, by self-distillation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.loop import Callback, Epochs, Seconds, fit
from edgesift.learn.engine.losses import divergence
from edgesift.learn.nn.masked_conv import partial_convolution
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.resize import shrunk
from edgesift.model import (
    IMAGE,
    AveragePool,
    Binarize,
    Concat,
    Conv,
    LayerNorm,
    MaxPool,
    Model,
    Op,
    Resize,
    Upsample,
    Window,
)
from edgesift.model.tensor import require

_RATE = 0.01
"""In steps of an int8 weight."""


def tune_int8(
    int8: Model,
    original: Model,
    batches: Batches,
    length: Epochs | Seconds,
    callbacks: Sequence[Callback] = (),
) -> Model:
    """New weights and biases for `int8`. Its scales and zero points stay."""
    require(not any(isinstance(op, Binarize) for op in int8.ops), "a binary model cannot be tuned in int8")
    student, teacher = FakeQuantModel(int8, batches), FakeQuantModel(original, batches).to(batches.device)

    def loss(logits: list[Tensor], batch: Batch) -> Tensor:
        with evaluating(teacher):
            targets = teacher(batch.images)
        return torch.stack([divergence(*pair) for pair in zip(logits, targets, strict=True)]).sum()

    optimizers = [torch.optim.Adam(student.parameters(), _RATE)]
    fit(student, batches, loss, length, callbacks, optimizers, distributed=False)
    return student.tuned()


class FakeQuantModel(nn.Module):
    """A Model in PyTorch, from `batches`' images to each stage's logits, with straight-through rounding."""

    def __init__(self, model: Model, batches: Batches) -> None:
        super().__init__()
        self._model, self._mean, self._std = model, np.array(batches.mean), np.array(batches.std)
        self._layers = {op.name: _Layer(op) for op in model.ops if isinstance(op, Conv)}
        self.layers = nn.ModuleList(self._layers.values())

    def forward(self, images: Tensor) -> list[Tensor]:
        # bf16 could not tell one stored value from the next.
        with torch.autocast(images.device.type, enabled=False):
            centred = {IMAGE: _Maps(((_Maps(images) * self._std + self._mean) * 255).values.round())}
            for op in self._model.ops:
                value = self._compute(op, [centred[name] for name in op.inputs])
                if not op.encoding.is_float:
                    zero_points = op.encoding.zero_points.astype(np.float32)
                    value = _Maps(_rounded(value.clip(-zero_points, 255 - zero_points).values))
                centred[op.name] = value
        return [centred[stage.logits].values.flatten(1) for stage in self._model.stages]

    def _compute(self, op: Op, inputs: list["_Maps"]) -> "_Maps":
        sources = [self._model.tensors[name] for name in op.inputs]
        match op:
            case Conv():
                inputs = [_Maps(self._layers[op.name]((inputs[0] + -np.array(op.centre or 0)).values))]
            case MaxPool():
                inputs = [_Maps(_windows(inputs[0].values, op.window, -np.inf).amax((4, 5)))]
            case AveragePool():
                sums = _windows(inputs[0].values, op.window, 0).sum((4, 5))
                inputs = [_Maps(sums * sums.new_tensor(op.shares(sources[0].shape)))]
            case Resize():
                inputs = [_Maps(shrunk(inputs[0].values, op.size, op.mirror))]
            case LayerNorm():
                real = (inputs[0] * sources[0].encoding.scales).values.movedim(1, -1)
                inputs = [_Maps(functional.layer_norm(real, real.shape[-1:], eps=op.epsilon).movedim(-1, 1))]
            case Upsample():
                inputs = [_Maps(functional.interpolate(inputs[0].values, scale_factor=op.factors))]
            case Concat():
                parts = zip(op.parts(sources).values(), inputs, sources, strict=True)
                return _Maps(torch.cat([part.apply([x], [source]).values for part, x, source in parts], 1))
        return op.apply(inputs, sources)

    def tuned(self) -> Model:
        tuned = {name: layer.tuned() for name, layer in self._layers.items()}
        stages = (
            replace(each, ops=tuple(tuned.get(op.name, op) for op in each.ops)) for each in self._model.stages
        )
        return replace(self._model, stages=tuple(stages))


class _Layer(nn.Module):
    """A convolution's sums. Only an int8 one learns."""

    def __init__(self, op: Conv) -> None:
        super().__init__()
        self._op = op
        weights = torch.tensor(op.weights, dtype=torch.float32).permute(0, 3, 1, 2)
        self.weights = nn.Parameter(weights, requires_grad=not op.is_float)
        self.live = nn.Buffer(weights != 0 if op.is_sparse else torch.tensor(True))
        self.shift = nn.Parameter(torch.zeros(len(weights)), requires_grad=not op.is_float)
        # A step of the shift then moves the sum about as far as a step of all the weights does.
        self._shift_unit = np.linalg.norm(op.weights.reshape(len(weights), -1).astype(np.float32), axis=1)

    def forward(self, values: Tensor) -> Tensor:
        top, left, bottom, right = self._op.padding
        padded = functional.pad(values, (left, right, top, bottom))
        if self._op.areas is not None:
            areas = values.new_tensor(self._op.areas).permute(0, 3, 1, 2)
            return partial_convolution(padded, *self._fake_quantized(), areas)
        return functional.conv2d(padded, *self._fake_quantized(), self._op.stride, groups=self._op.groups)

    def _fake_quantized(self) -> tuple[Tensor, Tensor]:
        bias = self.shift.new_tensor(self._op.bias) + self.shift * self.shift.new_tensor(self._shift_unit)
        if self._op.is_float:
            return self.weights, bias
        return _rounded(self.weights.clamp(-127, 127) * self.live), _rounded(bias)

    def tuned(self) -> Conv:
        weights, bias = (values.detach().cpu().numpy() for values in self._fake_quantized())
        return replace(
            self._op,
            weights=weights.transpose(0, 2, 3, 1).astype(self._op.weights.dtype),
            bias=bias.astype(self._op.bias.dtype),
        )


@dataclass(frozen=True)
class _Maps:
    """Lets an op's own `apply` work on a tensor (N, C, H, W), with its NumPy constants going by channel."""

    values: Tensor

    def __add__(self, other: Any) -> "_Maps":
        return _Maps(self.values + self._operand(other))

    def __mul__(self, other: Any) -> "_Maps":
        return _Maps(self.values * self._operand(other))

    def __truediv__(self, other: Any) -> "_Maps":
        return _Maps(self.values / self._operand(other))

    def __ge__(self, other: Any) -> "_Maps":
        return _Maps(self.values >= self._operand(other))

    def clip(self, low: Any, high: Any) -> "_Maps":
        return _Maps(self.values.clamp(self._operand(low), self._operand(high)))

    def _operand(self, other: Any) -> Tensor:
        return other.values if isinstance(other, _Maps) else self.values.new_tensor(other).reshape(-1, 1, 1)


def _rounded(values: Tensor) -> Tensor:
    return values + (values.round() - values).detach()


def _windows(values: Tensor, window: Window, fill: float) -> Tensor:
    """(N, C, rows, columns, window rows, window columns)."""
    rows, columns = window.positions((values.shape[2], values.shape[3], values.shape[1]))
    top, left, bottom, right = window.padding
    padded = functional.pad(
        values, (left, right + window.stride[1], top, bottom + window.stride[0]), value=fill
    )
    views = padded.unfold(2, window.size[0], window.stride[0]).unfold(3, window.size[1], window.stride[1])
    return views[:, :, :rows, :columns]
