"""Where training runs, and in which number format."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import nn

from edgesift.learn.winograd import WinogradConvolutions

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def place(module: nn.Module, device: torch.device) -> None:
    """Move a module to a device, channels last, which is the layout that convolutions run fastest in."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def fast_arithmetic(device: torch.device) -> AbstractContextManager[object]:
    """The quickest way to a forward pass that is exact enough for training."""
    if device.type != "cpu":
        return nullcontext()
    return torch.autocast("cpu", torch.bfloat16) if _cpu_has_bf16() else WinogradConvolutions()


def keep_freed_memory() -> None:
    """For the rest of the process. glibc would hand large blocks back, for every step to fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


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
