"""Residual binarisation (ReBNet: Ghasemzadeh and others, 2018): activations of one to three bits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from edgesift.errors import ModelError
from edgesift.model.ops.binarize import MAX_LEVELS, MOST_STEPS

STEP = 1 / 64
"""Scales are whole multiples of this, so that a layer's sums are whole numbers of steps, and exact."""
_JUST_OVER_ONE = 1 + 2**-23
_VALUES_IN_CACHE = 2**18


class ResidualSign(nn.Module):
    """x as Σ γᵢ·sign(rᵢ), where r₁ = x and rᵢ₊₁ = rᵢ − γᵢ·sign(rᵢ). sign(0) is +1.

    Gradients pass straight through each sign where |rᵢ| ≤ 1. The scales γ are learned. They start in
    proportion `levels`, …, 1, with a sum of 1.
    """

    def __init__(self, levels: int = 1) -> None:
        super().__init__()
        if type(levels) is not int or not 1 <= levels <= MAX_LEVELS:
            raise ModelError(f"an activation may have 1 to {MAX_LEVELS} levels, not {levels!r}")
        shares = torch.arange(levels, 0, -1)
        # As logarithms, so that no optimiser can push one through zero.
        self.log_scales = nn.Parameter((shares / shares.sum()).log())

    @property
    def scales(self) -> Tensor:
        """As learned, before rounding."""
        return self.log_scales.exp()

    def steps(self) -> Tensor:
        """The scales in use, in steps. Each is at least the sum of the later ones.

        So a larger input never gives a smaller output, and pooling before and after are the same.
        """
        wanted = (self.scales.detach().float() / STEP).round()
        steps, later = torch.empty_like(wanted), wanted.new_zeros(())
        for level in reversed(range(len(wanted))):
            room = (MOST_STEPS >> level) - later
            steps[level] = wanted[level].maximum(later).minimum(room).clamp(min=1)
            later = later + steps[level]
        return steps

    def forward(self, values: Tensor) -> Tensor:
        scales = straight_through(self.steps() * STEP, self.scales)
        result: Tensor = _Levels.apply(values, scales.to(values.dtype))
        return result

    def extra_repr(self) -> str:
        return f"levels={len(self.log_scales)}"


class _Levels(torch.autograd.Function):
    """Autograd alone would keep four tensors for each level, and take longer than the convolutions do."""

    @staticmethod
    def forward(context: Any, values: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(values, scales)
        result, sizes = torch.empty_like(values), scales.tolist()
        for total, part in _pieces(result, values):
            signs = [sign for _, sign in _residuals(part, sizes)]
            torch.mul(signs[0], sizes[0], out=total)
            for sign, size in zip(signs[1:], sizes[1:], strict=True):
                total.add_(sign, alpha=size)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        values, scales = context.saved_tensors
        result, sizes = torch.empty_like(values), scales.tolist()
        by_scale = []
        for total, part, whole in _pieces(result, values, gradient):
            # What each level does not pass back to its residual is left for the levels before it.
            left = whole
            for (residual, sign), size in reversed(list(zip(_residuals(part, sizes), sizes, strict=True))):
                by_scale.append(left.dot(sign))
                passed = torch.ops.aten.hardtanh_backward(left, residual, -_JUST_OVER_ONE, _JUST_OVER_ONE)
                left = left.sub(passed, alpha=size)
            torch.sub(whole, left, out=total)
        return result, torch.stack(by_scale).view(-1, len(sizes)).sum(0).flip(0)


def signs_of(values: Tensor) -> Tensor:
    """±1, with +1 for zero. Adding zero turns −0.0 into +0.0."""
    return torch.copysign(values.new_ones(()), values + 0.0)


def straight_through(value: Tensor, learned: Tensor) -> Tensor:
    """Exactly `value`, whose gradient goes to `learned`."""
    return value + (learned - learned.detach())


def _residuals(values: Tensor, sizes: list[float]) -> Iterator[tuple[Tensor, Tensor]]:
    sign = signs_of(values)
    yield values, sign
    for size in sizes[:-1]:
        values = values.sub(sign, alpha=size)
        sign = torch.copysign(values.new_ones(()), values)
        yield values, sign


def _pieces(first: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching flat pieces of some tensors, of a size for a CPU's cache. Those of the first are views."""
    order = sorted(range(first.ndim), key=lambda axis: -first.stride()[axis])
    size = _VALUES_IN_CACHE * torch.get_num_threads() if first.is_cpu else first.numel()
    return zip(
        *(torch.split(tensor.permute(order).reshape(-1), size) for tensor in (first, *others)), strict=True
    )
