"""Loading timm's pretrained networks, and cutting them into blocks."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from edgesift.errors import EdgesiftError
from edgesift.learn.models.registry import is_saved_model
from edgesift.learn.nn.modes import evaluating
from edgesift.model import Shape

# docs/training.md gives the terms of their weights.
STUDENT = "mobilenetv4_conv_small.e2400_r224_in1k"
TEACHER = "vit_small_patch14_dinov2.lvd142m"
TEACHER_ADVICE = "--set teacher_weights=FILE, or do without with --set teacher=false"


class UnavailableError(EdgesiftError):
    """A network's weights are neither cached nor within reach."""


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


def load_pretrained(name: str, weights: str, advice: str, shape: Shape, num_classes: int) -> Any:
    """Where `weights` is a saved model, the caller brings them in. `advice` is for a failed download."""
    import timm  # It takes seconds to import, which training from scratch need not wait for.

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
