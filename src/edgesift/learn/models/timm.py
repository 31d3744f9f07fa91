"""timm's pretrained networks: a student to fine-tune, cut into blocks, and a teacher's features."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesift.errors import EdgesiftError
from edgesift.images import LabelledImages
from edgesift.learn.engine.cpu_tuning import evaluating, fast_arithmetic, place
from edgesift.learn.models.registry import is_saved_model
from edgesift.model import Shape

# docs/training.md gives the terms of their weights.
STUDENT = "mobilenetv4_conv_small.e2400_r224_in1k"
TEACHER = "vit_small_patch14_dinov2.lvd142m"

_TEACHER_BATCH = 32
# A transformer sees more in a picture that is spread over more patches, even if it gains no detail.
_TEACHER_AREA = 176 * 176


class UnavailableError(EdgesiftError):
    """A network's weights are neither cached nor within reach."""


@dataclass(frozen=True)
class Student:
    name: str
    blocks: nn.Sequential
    classifier: nn.Module
    mean: tuple[float, ...]
    std: tuple[float, ...]


def pretrained_student(name: str, weights: str, shape: Shape, classes: int) -> Student:
    """With a new classifier, and a mean of whole pixel values so that int8 can pad with it.

    Where `weights` is a saved model, the caller brings them in.
    """
    advice = "--set weights=FILE, or train from nothing with --set student=scratch"
    network = _create(name, weights, advice, shape, num_classes=classes)
    classifier = network.get_classifier()
    for parameter in classifier.parameters():
        nn.init.zeros_(parameter)
    settings = network.pretrained_cfg
    mean = tuple(round(255 * value) / 255 for value in settings["mean"])
    return Student(name, as_blocks(network, shape), classifier, mean, tuple(settings["std"]))


class Teacher:
    """A frozen network that describes each image by its last features."""

    def __init__(self, name: str, weights: str, shape: Shape, device: torch.device) -> None:
        zoom = max(1.0, (_TEACHER_AREA / (shape[0] * shape[1])) ** 0.5)
        self._size = round(zoom * shape[0]), round(zoom * shape[1])
        advice = "--set teacher_weights=FILE, or do without with --set teacher=false"
        self._network = _create(name, weights, advice, (*self._size, 3), num_classes=0).eval()
        self._device = device
        place(self._network, device)

    def features(
        self, images: LabelledImages, progress: Callable[[float], object] = lambda share: None
    ) -> Tensor:
        """(images, features) in float16, each feature with a mean of 0 and a deviation of 1."""
        mean, std = (
            torch.tensor(self._network.pretrained_cfg[key], device=self._device) for key in ("mean", "std")
        )
        parts = []
        for start in range(0, len(images), _TEACHER_BATCH):
            pixels = torch.from_numpy(images.pixels(slice(start, start + _TEACHER_BATCH))).to(self._device)
            inputs = functional.interpolate(
                ((pixels / 255 - mean) / std).permute(0, 3, 1, 2), self._size, mode="bilinear"
            )
            with torch.no_grad(), fast_arithmetic(self._device):
                parts.append(self._describe(inputs).half().cpu())
            progress(min(1, (start + _TEACHER_BATCH) / len(images)))
        features = torch.cat(parts)
        return features.sub_(features.mean(0)).div_(features.std(0, correction=0).clamp(min=1e-3))

    def _describe(self, inputs: Tensor) -> Tensor:
        maps = self._network.forward_features(inputs)
        pooled: Tensor = self._network.forward_head(maps)
        # A transformer's class token and the mean of its patches each know things that the other does not.
        return torch.cat([pooled, maps[:, 1:].mean(1)], 1) if maps.ndim == 3 else pooled


def as_blocks(network: Any, shape: Shape) -> nn.Sequential:
    """The network as a chain, so that it can be frozen part of the way and given exits.

    The last block is the network itself, with only its head left. One whose layers form no chain stays whole.
    """
    called: list[str] = []
    children = dict(network.named_children())
    hooks = [
        child.register_forward_hook(lambda *_, name=name: called.append(name))
        for name, child in children.items()
    ]
    example = torch.rand(2, shape[2], *shape[:2])
    with evaluating(network):
        expected = network.forward_features(example)
        for hook in hooks:
            hook.remove()
        chain = nn.Sequential(*(block for name in called for block in _opened(children[name])))
        try:
            is_chain = torch.equal(chain(example), expected)
        except (RuntimeError, TypeError, ValueError):
            is_chain = False
    if not is_chain:
        return nn.Sequential(network)
    for name in called:
        setattr(network, name, nn.Identity())
    return chain.append(network)


def _opened(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _opened(child)
    else:
        yield module


def _create(name: str, weights: str, advice: str, shape: Shape, num_classes: int) -> Any:
    import timm  # It takes seconds to import, which training from nothing need not wait for.

    if not timm.is_model(name):
        raise EdgesiftError(f"timm has no network named {name!r}")
    if weights and not Path(weights).is_file():
        raise EdgesiftError(f"the weights file {weights} does not exist")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        settings = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
        size = {"img_size": shape[:2]} if settings and settings.fixed_input_size else {}
        if num_classes and is_saved_model(weights):
            return timm.create_model(name, num_classes=num_classes, **size)
        source = {"file": weights, "custom_load": False} if weights else None
        return timm.create_model(name, True, pretrained_cfg_overlay=source, num_classes=num_classes, **size)
    except Exception as error:  # The hub's client and the file readers raise many kinds.
        cause = str(error).strip().partition("\n")[0][:200]
        if weights:
            raise EdgesiftError(f"{weights} does not hold the weights of {name}: {cause}") from None
        if isinstance(error, RuntimeError):
            raise EdgesiftError(f"cannot use {name}: {cause}") from None
        raise UnavailableError(
            f"cannot download {name} from huggingface.co; "
            f"if this machine is offline, give its weights with {advice}"
        ) from None
