"""Features from DINOv2 (Oquab and others, 2023), or another of timm's vision transformers."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from edgesift.images.types import Pixels
from edgesift.labelling.encoders.siglip import unit_rows
from edgesift.labelling.features import Floats
from edgesift.learn.models.timm import load_pretrained

_RARE_SHARE, _RAREST_SHARE = 24 / 256, 4 / 256


class Dino:
    def __init__(self, name: str, weights: Path, side: int, device: torch.device) -> None:
        self._name, self._weights, self._side, self._device = name, weights, side, device
        with safe_open(weights, "pt") as file:
            self.width: int = 2 * file.get_slice("cls_token").get_shape()[-1]

    def pictures(self, pixels: Pixels) -> list[Floats]:
        """Unit vectors for each whole picture, and for what stands out in it."""
        network, inputs = self._network, torch.tensor(pixels, device=self._device) / 255
        mean, deviation = (inputs.new_tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
        with torch.inference_mode():
            tokens = network.forward_features(((inputs - mean) / deviation).permute(0, 3, 1, 2))
            return [unit_rows(tokens[:, 0]), unit_rows(rarest(tokens[:, network.num_prefix_tokens :]))]

    @cached_property
    def _network(self) -> Any:
        network = load_pretrained(self._name, str(self._weights), "", (self._side, self._side, 3), 0)
        return network.to(self._device).eval()


def rarest(patches: Tensor) -> Tensor:
    """The mean of the patches that few others in their picture resemble. A small subject is among them."""
    count, directions = patches.shape[1], functional.normalize(patches, dim=2)
    likeness = (directions @ directions.mT).topk(max(1, round(_RARE_SHARE * count))).values[..., -1]
    chosen = likeness.topk(max(1, round(_RAREST_SHARE * count)), largest=False).indices
    return patches.take_along_dim(chosen[..., None], 1).mean(1)
