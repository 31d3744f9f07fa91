"""Where training runs, and in which number format."""

import ctypes
import logging
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from edgesift.learn.engine.winograd_conv import WinogradConvolutions

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def best_device(cpu: bool = False) -> torch.device:
    """A GPU if there is one that works, unless the `cpu` is asked for."""
    if not cpu and torch.cuda.is_available() and _cuda_works():
        return torch.device("cuda")
    return torch.device("mps" if not cpu and torch.backends.mps.is_available() else "cpu")


@cache
def _cuda_works() -> bool:
    """PyTorch calls a card available even if it was built without kernels for it."""
    try:
        ones = torch.ones(1, 1, 3, 3, device="cuda")
        functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        logging.getLogger(__name__).warning("training on the CPU, since the GPU cannot be used: %s", cause)
        return False
    return True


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
