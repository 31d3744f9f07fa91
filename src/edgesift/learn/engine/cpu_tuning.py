"""Faster training on a CPU: bf16 autocast or Winograd convolution, and malloc's settings."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

import torch

from edgesift.learn.engine.winograd_conv import WinogradConvolutions

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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


def has_native_bf16(cpuinfo: str) -> bool:
    # PyTorch's own check also passes CPUs that emulate bf16, where it is far slower than float32.
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpuinfo.split())


@cache
def _cpu_has_bf16() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and has_native_bf16(cpuinfo.read_text())
