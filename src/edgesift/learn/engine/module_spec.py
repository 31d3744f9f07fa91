"""A module's structure as JSON, from which another process builds a replica.

Unlike a pickle it can call no function: it names only subclasses of `nn.Module` that are imported already, or
timm's. The values of parameters and buffers are left out.
"""

import importlib
import json
import sys
from collections import OrderedDict
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from edgesift.errors import EdgesiftError

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict)}


def describe(module: nn.Module) -> str | None:
    """None if the module holds anything else than modules, their tensors and plain values, such as a hook."""
    tensors = {*module.parameters(), *module.buffers()}
    numbers: dict[object, int] = {}

    def encode(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in _SEQUENCES.values():
            return [kind.__name__, *map(encode, value)]
        if kind in _MAPPINGS.values():
            return [kind.__name__, *map(encode, value.items())]
        is_module = isinstance(value, nn.Module) and "<locals>" not in kind.__qualname__
        if not (is_module or (isinstance(value, Tensor) and value in tensors)):
            raise TypeError(kind)
        if value in numbers:
            return ["same", numbers[value]]
        numbers[value] = len(numbers)
        if is_module:
            return ["module", kind.__module__, kind.__qualname__, encode(vars(value))]
        dtype = str(value.dtype).removeprefix("torch.")
        return ["tensor", value.shape, value.stride(), dtype, kind is nn.Parameter, value.requires_grad]

    try:
        return json.dumps(encode(module))
    except TypeError:
        return None


def rebuild(description: str, device: torch.device) -> nn.Module:
    made: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case ["same", number]:
                return made[number]
            case ["tensor", shape, stride, dtype, is_parameter, requires_grad]:
                tensor = torch.empty_strided(shape, stride, dtype=getattr(torch, dtype), device=device)
                made.append(nn.Parameter(tensor, requires_grad) if is_parameter else tensor)
                return made[-1]
            case ["module", place, name, attributes]:
                made.append(module := object.__new__(_module_class(place, name)))
                vars(module).update(decode(attributes))
                return module
            case [kind, *items]:
                return {**_SEQUENCES, **_MAPPINGS}[kind](map(decode, items))
        return value

    module: nn.Module = decode(json.loads(description))
    return module


def _module_class(place: str, name: str) -> type[nn.Module]:
    if place.startswith("timm."):
        importlib.import_module("timm")
    kind = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(place))
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise EdgesiftError(f"every process needs the class {place}.{name}: import it before lead_or_help")
    return kind
