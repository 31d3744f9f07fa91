"""Downscaling by area means, as a saved model's `Resize` does."""

import torch
from torch import Tensor, nn

from edgesift.model import IMAGE, Resize


def shrunk(images: Tensor, size: tuple[int, int], mirror: bool = False) -> Tensor:
    """Images (N, C, H, W) at a smaller size."""
    op = Resize(name="", inputs=(IMAGE,), size=size, mirror=mirror)
    source = images.shape[2], images.shape[3], 0
    down, across = (images.new_tensor(op.overlaps(source, axis)) for axis in (0, 1))
    means = down @ images @ across.T * float(op.share(source))
    return means.contiguous(memory_format=torch.channels_last)


class DownscaledInput(nn.Module):
    """A network that reads the image at a share of its height and width."""

    def __init__(self, network: nn.Module, shares: tuple[float, float]) -> None:
        super().__init__()
        self.network, self._shares = network, shares

    def forward(self, images: Tensor) -> Tensor:
        height, width = (max(1, round(images.shape[2 + axis] * self._shares[axis])) for axis in (0, 1))
        same = (height, width) == images.shape[2:]
        logits: Tensor = self.network(images if same else shrunk(images, (height, width)))
        return logits
