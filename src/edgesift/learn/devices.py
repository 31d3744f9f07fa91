"""Where training runs, and in which number format."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import nn


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def place(module: nn.Module, device: torch.device) -> None:
    """Move a module to a device, channels last, which is the layout that convolutions run fastest in."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and _cpu_has_bf16())


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each submodule is in the mode that it had."""
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def has_native_bf16(cpuinfo: str) -> bool:
    # PyTorch's own check also passes CPUs that emulate bf16, where it is far slower than float32.
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpuinfo.split())


@cache
def _cpu_has_bf16() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and has_native_bf16(cpuinfo.read_text())
