"""The pretrained networks that describe frames and class names. Of labelling, only they need PyTorch."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from edgesift.errors import EdgesiftError
from edgesift.images.decode.pixels import shown
from edgesift.images.types import Pixels
from edgesift.labelling.encoders.dino import Dino
from edgesift.labelling.encoders.siglip import SigLip
from edgesift.labelling.features import Floats
from edgesift.learn.models.timm import TEACHER
from edgesift.learn.nn.device import best_device

MODEL = "timm/ViT-B-16-SigLIP"
_WEIGHTS, _CONFIG, _TOKENIZER = "open_clip_model.safetensors", "open_clip_config.json", "tokenizer.json"
_FEATURES_VERSION = 1
_BATCH_SIZES = {"cpu": 4}


class Encoders:
    """SigLIP knows names. DINOv2, training's teacher, learns small subjects from fewer checks."""

    def __init__(
        self,
        model: str | None = None,
        teacher: str | None = None,
        teacher_weights: Path | None = None,
        cpu: bool = False,
    ) -> None:
        model, teacher, device = model or MODEL, teacher or TEACHER, best_device(cpu)
        files = _siglip_files(model)
        self._problem = f"cannot use {shown(model)} as a SigLIP model", f"cannot use {teacher} as the teacher"
        with _explained(self._problem[0]):
            self._siglip = SigLip(files, device)
        self.side, self.width = self._siglip.side, self._siglip.width
        self._dino = None
        if teacher != "none":
            advice = "and name it with --teacher-weights"
            files += (teacher_weights or _downloaded(f"timm/{teacher}", ["model.safetensors"], advice)[0],)
            with _explained(self._problem[1]):
                self._dino = Dino(teacher, files[-1], self.side, device)
            self.width += self._dino.width
        self.name = repr((_FEATURES_VERSION, teacher, *map(_sample_of, files)))
        self.batch_size = _BATCH_SIZES.get(device.type, 32)

    def pictures(self, pixels: Pixels) -> Floats:
        with _explained(self._problem[0]):
            parts = [self._siglip.pictures(pixels)]
        with _explained(self._problem[1]):
            parts += self._dino.pictures(pixels) if self._dino else []
        return np.hstack(parts)

    def phrases(self, texts: Sequence[str]) -> Floats:
        with _explained(self._problem[0]):
            return self._siglip.phrases(texts)


def _siglip_files(model: str) -> tuple[Path, ...]:
    path = Path(model).expanduser()
    if not path.exists() and path.suffix != ".safetensors" and len(path.parts) == 2:
        advice = "put them in one folder and name that with --model"
        return _downloaded(model, [_WEIGHTS, _CONFIG, _TOKENIZER], advice)
    weights = path / _WEIGHTS if path.is_dir() else path
    files = weights, weights.with_name(_CONFIG), weights.with_name(_TOKENIZER)
    if missing := [file for file in files if not file.is_file()]:
        raise EdgesiftError(
            f"{shown(missing[0])} does not exist: a model is {_WEIGHTS}, {_CONFIG} and {_TOKENIZER}"
        )
    return files


def _downloaded(repository: str, names: list[str], advice: str) -> tuple[Path, ...]:
    """Files that are at hand need no network."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for is_local in (True, False):
        with suppress(Exception):  # The hub's client raises many kinds.
            return tuple(Path(hf_hub_download(repository, name, local_files_only=is_local)) for name in names)
    raise EdgesiftError(
        f"cannot download {repository}; if this machine is offline, bring {', '.join(names)} "
        f"from https://huggingface.co/{repository}, {advice}"
    )


def _sample_of(path: Path) -> str:
    """Enough of a large file to tell it from others, wherever it has been copied."""
    size, digest = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(2**16, size // 64)):
            file.seek(start)
            digest.update(file.read(2**16))
    return f"{size} {digest.hexdigest()}"


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    """On a wrong or damaged file, the libraries raise almost any type."""
    try:
        yield
    except EdgesiftError:
        raise
    except Exception as error:
        raise EdgesiftError(
            f"{problem}: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
        ) from None
