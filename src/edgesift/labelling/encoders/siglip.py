"""SigLIP (Zhai and others, 2023), which embeds pictures and phrases alike, from OpenCLIP's files for it."""

import json
import re
import string
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from edgesift.images.types import Pixels
from edgesift.labelling.features import Floats

_END = "</s>"
_PHRASES_AT_ONCE = 16
# From OpenCLIP's names for a text layer's parts to PyTorch's.
_RENAMED = {"resblocks": "layers", "attn": "self_attn", "ln_1": "norm1", "ln_2": "norm2"} | {
    "mlp.c_fc": "linear1",
    "mlp.c_proj": "linear2",
}


class SigLip:
    """Each half is loaded only when it is needed."""

    def __init__(self, files: Sequence[Path], device: torch.device) -> None:
        weights, config, tokenizer = files
        self._weights, self._tokenizer, self._device = weights, tokenizer, device
        self._config = json.loads(config.read_bytes())["model_cfg"]
        self.side: int = self._config["vision_cfg"]["image_size"]
        self.width: int = self._config["embed_dim"]

    def pictures(self, pixels: Pixels) -> Floats:
        """Unit vectors for RGB (N, side, side, 3)."""
        inputs = torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2) / 127.5 - 1
        with torch.inference_mode():
            return unit_rows(self._vision(inputs))

    def phrases(self, texts: Sequence[str]) -> Floats:
        settings, tokenizer = self._config["text_cfg"], Tokenizer.from_file(str(self._tokenizer)).compile()
        length, end = settings["context_length"], tokenizer.encode("").ids
        if len(end) != 1 or tokenizer.decode(end, skip_special_tokens=False) != _END:
            raise ValueError(f"its phrases do not end in {_END}")
        rows = [
            (tokenizer.encode(_canonical(text)).ids[: length - 1] + end * length)[:length] for text in texts
        ]
        with torch.device("meta"):
            network = _TextEncoder(settings, self.width)
        self._load(network, "text.", _RENAMED)
        with torch.inference_mode():
            batches = torch.split(torch.tensor(rows, device=self._device), _PHRASES_AT_ONCE)
            return unit_rows(torch.cat([network(batch) for batch in batches]))

    @cached_property
    def _vision(self) -> nn.Module:
        import timm  # It takes seconds to import, and is not needed once the features are cached.

        settings = self._config["vision_cfg"]
        with torch.device("meta"):
            network = timm.create_model(
                settings["timm_model_name"], num_classes=0, global_pool="map", img_size=self.side
            )
        return self._load(network, "visual.trunk.", {})

    def _load(self, network: nn.Module, prefix: str, renamed: dict[str, str]) -> nn.Module:
        state = {}
        with safe_open(self._weights, "pt") as file:
            for key in filter(lambda key: key.startswith(prefix), file.keys()):
                name = key.removeprefix(prefix)
                for old, new in renamed.items():
                    name = name.replace(f".{old}.", f".{new}.")
                state[name] = file.get_tensor(key).float()
        network.load_state_dict(state, assign=True)
        return network.to(self._device).eval()


class _TextEncoder(nn.Module):
    def __init__(self, settings: dict[str, Any], outputs: int) -> None:
        super().__init__()
        width, epsilon = settings["width"], settings["norm_kwargs"]["eps"]
        layer = nn.TransformerEncoderLayer(
            width, settings["heads"], 4 * width, 0, "gelu", epsilon, batch_first=True, norm_first=True
        )
        self.token_embedding = nn.Embedding(settings["vocab_size"], width)
        self.positional_embedding = nn.Parameter(torch.empty(settings["context_length"], width))
        self.transformer = nn.TransformerEncoder(layer, settings["layers"], enable_nested_tensor=False)
        self.ln_final = nn.LayerNorm(width, epsilon)
        self.text_projection = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Any:
        last = self.transformer(self.token_embedding(tokens) + self.positional_embedding)[:, -1]
        return self.text_projection(self.ln_final(last))


def _canonical(text: str) -> str:
    """As the captions that it learned from: in lower case, with no punctuation."""
    return " ".join(re.sub(f"[{re.escape(string.punctuation)}]", "", text.replace("_", " ")).lower().split())


def unit_rows(vectors: Tensor) -> Floats:
    return functional.normalize(vectors, dim=1).cpu().numpy()
