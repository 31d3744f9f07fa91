"""Training on several processes under torchrun.

The first process leads: it alone reads the data, keeps the clock and the optimiser, calls the callbacks and
saves. The others only work out gradients for a share of each batch. So a network may change its shape at any
step, the machines need no files in common, and a run resumes on any number of them.
"""

import io
import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from edgesift.errors import EdgesiftError
from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.cpu_tuning import best_device, fast_arithmetic, keep_freed_memory, place

_T = TypeVar("_T")
_Loss = Callable[[Any, Batch], Tensor]

_PATIENCE = timedelta(days=1)  # Helpers wait while the leader reads and calibrates.
_FEWEST_IMAGES = 2
"""For batch norm."""
_is_leading = False


def lead_or_help(work: Callable[[], _T], cpu: bool = False) -> _T | None:
    """Do the work. Under torchrun only the first process does, and the others help with its `fit`s.

    With `cpu`, they leave their GPUs alone.
    """
    global _is_leading
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or not distributed.is_torchelastic_launched():
        return work()
    if not cpu and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        if distributed.get_rank():
            _help(best_device(cpu))
            return None
        _is_leading = True
        result = work()
        _talk(_scatter, [None] * distributed.get_world_size())
        return result
    finally:
        _is_leading = False
        distributed.destroy_process_group()


def gradients_by(module: nn.Module, loss: _Loss, share: bool) -> Callable[[Batch], float]:
    """A function that adds a batch's gradients to the module's, and gives its loss."""
    sent: list[object] = []

    def alone(batch: Batch) -> float:
        return _backward(module, loss, batch, 1.0)

    def together(batch: Batch) -> float:
        count, size = distributed.get_world_size(), len(batch.labels)
        if size < _FEWEST_IMAGES * count:
            return alone(batch)
        form = [
            *((each.shape, each.requires_grad) for each in _tensors(module)),
            *(part.training for part in module.modules()),
        ]
        job = None
        if form != sent:
            sent[:], job = form, io.BytesIO()
            torch.save((module, loss), job)
        parts = [slice(size * rank // count, size * (rank + 1) // count) for rank in range(count)]
        orders = [(job, _part(batch, part, "cpu"), (part.stop - part.start) / size) for part in parts]
        _talk(_scatter, [None, *orders[1:]])
        _talk(distributed.broadcast, _flat(_tensors(module)), 0)
        value = _backward(module, loss, _part(batch, parts[0], batch.images.device), orders[0][2])
        total = _summed(module, value)
        graded = [each for each in module.parameters() if each.grad is not None]
        own = dict(zip(_trained(module), _pieces(total, _trained(module)), strict=True))
        for parameter in graded:
            parameter.grad.copy_(own[parameter])  # type: ignore[union-attr]
        return float(total[-1])

    return together if share and _is_leading and _can_be_sent(module, loss) else alone


def _can_be_sent(module: nn.Module, loss: _Loss) -> bool:
    """Pickle cannot take a lambda or a local function, and has no one error to say so."""
    try:
        torch.save((module, loss), io.BytesIO())
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _help(device: torch.device) -> None:
    keep_freed_memory()
    while order := _talk(_scatter, None):
        job, batch, weight = order
        if job:
            module, loss = torch.load(io.BytesIO(job.getvalue()), device, weights_only=False)
            place(module, device)
        tensors = _tensors(module)
        values = torch.empty(sum(each.numel() for each in tensors))
        _talk(distributed.broadcast, values, 0)
        for tensor, piece in zip(tensors, _pieces(values, tensors), strict=True):
            tensor.data.copy_(piece)
        module.zero_grad()
        _summed(module, _backward(module, loss, _part(batch, slice(None), device), weight))


def _backward(module: nn.Module, loss: _Loss, batch: Batch, weight: float) -> float:
    with fast_arithmetic(batch.images.device):
        value = loss(module(batch.images), batch) * weight
    value.backward()  # type: ignore[no-untyped-call]
    return value.item()


def _summed(module: nn.Module, loss: float) -> Tensor:
    """For the leader, everyone's gradients and then the loss."""
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in _trained(module)]
    total = _flat([*gradients, torch.tensor(loss)])
    _talk(distributed.reduce, total, 0)
    return total


def _part(batch: Batch, part: slice, device: torch.device | str) -> Batch:
    # Copies, since pickling a view would send the whole batch.
    images, labels = (each[part].to(device, copy=True) for each in (batch.images, batch.labels))
    pixels = None if batch.pixels is None else batch.pixels[part]
    return replace(batch, images=images, labels=labels, rows=batch.rows[part].clone(), pixels=pixels)


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _trained(module: nn.Module) -> list[Tensor]:
    return [each for each in module.parameters() if each.requires_grad]


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten().to("cpu", torch.float32) for each in tensors])


def _pieces(values: Tensor, like: list[Tensor]) -> list[Tensor]:
    sizes = [each.numel() for each in like]
    return [
        piece.view(each.shape)
        for piece, each in zip(torch.split(values[: sum(sizes)], sizes), like, strict=True)
    ]


def _scatter(orders: list[Any] | None) -> Any:
    received = [None]
    distributed.scatter_object_list(received, orders)
    return received[0]


def _talk(call: Callable[..., _T], *arguments: object) -> _T:
    try:
        return call(*arguments)
    except RuntimeError as error:
        raise EdgesiftError("another process of this run has stopped; the same command resumes") from error
