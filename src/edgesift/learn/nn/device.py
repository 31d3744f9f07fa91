"""The device that training runs on."""

import logging
from functools import cache

import torch
from torch import nn
from torch.nn import functional


def best_device(cpu: bool = False) -> torch.device:
    """A GPU if there is one that works, unless the `cpu` is asked for."""
    device = None if cpu or not torch.accelerator.is_available() else torch.accelerator.current_accelerator()
    return device if device and _works(device) else torch.device("cpu")


@cache
def _works(device: torch.device) -> bool:
    """PyTorch calls a card available even if it was built without kernels for it."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        logging.getLogger(__name__).warning("training on the CPU, since the GPU cannot be used: %s", cause)
        return False
    return True


def place(module: nn.Module, device: torch.device) -> None:
    """Move a module to a device, channels last, which is the layout that convolutions run fastest in."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
