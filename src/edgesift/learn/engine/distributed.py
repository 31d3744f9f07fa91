"""Data-parallel training under torchrun, with DistributedDataParallel.

Rank 0 leads: it alone reads the data, computes the loss, steps the optimiser, calls the callbacks and saves.
The other ranks run a replica forwards and backwards on a share of each batch. So a network may change its
shape at any step, the machines need no files in common, and a run resumes on any number of them.
"""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, distributed, nn
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from edgesift.errors import EdgesiftError
from edgesift.learn.data.loader import Batch, Batches
from edgesift.learn.engine.cpu_tuning import fast_arithmetic, keep_freed_memory
from edgesift.learn.engine.module_spec import describe, rebuild
from edgesift.learn.nn.device import best_device

_T = TypeVar("_T")

_TIMEOUT = timedelta(days=1)  # The other ranks wait while the leader reads and calibrates.
_FEWEST_IMAGES = 2
"""On each rank, for batch norm."""
_is_leading = False


def lead_or_help(work: Callable[[], _T], cpu: bool = False) -> _T | None:
    """Do the work. Under torchrun only rank 0 does, and the others are data-parallel workers for its `fit`s.

    With `cpu`, they leave their GPUs alone.
    """
    global _is_leading
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or not distributed.is_torchelastic_launched():
        return work()
    if use_cuda := not cpu and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=_TIMEOUT)
    try:
        if distributed.get_rank():
            _help(best_device(cpu=not use_cuda))
            return None
        _is_leading = True
        result = work()
        for rank in range(1, distributed.get_world_size()):
            _send([], rank)
        return result
    except RuntimeError as error:
        if "gloo" not in str(error):  # Gloo's errors have no class of their own.
            raise
        raise EdgesiftError("another process of this run has stopped; the same command resumes") from error
    finally:
        _is_leading = False
        distributed.destroy_process_group()


def can_distribute(module: nn.Module, batches: Batches) -> bool:
    return (
        _is_leading
        and batches.size >= _FEWEST_IMAGES * distributed.get_world_size()
        and batches.device.type in ("cpu", "cuda")
        and describe(module) is not None
    )


class Leader:
    """Called with a batch, it adds all ranks' gradients to the module's, and returns the loss."""

    def __init__(self, module: nn.Module, loss: Callable[[Any, Batch], Tensor]) -> None:
        self._module, self._loss, self._structure = module, loss, list[object]()

    def __call__(self, batch: Batch) -> float:
        device, ranks = batch.images.device, distributed.get_world_size()
        shares, description = batch.images.tensor_split(ranks), self._new_description()
        for rank in range(1, ranks):
            _send([shares[rank], torch.tensor(bytearray(description.encode()), dtype=torch.uint8)], rank)
        if description:
            self._wrapped = _wrap(self._module)
        own, layout = tree_flatten(_forward(self._wrapped, shares[0]))
        theirs = [[each.requires_grad_() for each in _receive(rank, device)] for rank in range(1, ranks)]
        outputs = tree_unflatten([torch.cat(parts) for parts in zip(own, *theirs, strict=True)], layout)
        with fast_arithmetic(device):
            loss = self._loss(outputs, batch)
        total = loss * ranks  # DDP takes the mean over ranks, of what are shares of one gradient.
        for rank, parts in enumerate(theirs, 1):
            _send(torch.autograd.grad(total, parts, retain_graph=True, materialize_grads=True), rank)
        total.backward()  # type: ignore[no-untyped-call]
        return loss.item()

    def _new_description(self) -> str:
        """Empty while the replicas still fit. DDP hooks gradient accumulators, which surgery replaces."""
        structure: list[object] = [
            *(
                get_gradient_edge(each).node if each.requires_grad else each.shape
                for each in self._module.parameters()
            ),
            *(part.training for part in self._module.modules()),
        ]
        if structure == self._structure:
            return ""
        self._structure, description = structure, describe(self._module)
        if description is None:
            raise EdgesiftError(
                "the network has gained a part that other processes cannot copy, such as a hook"
            )
        return description


def _help(device: torch.device) -> None:
    keep_freed_memory()
    while message := _receive(0, device):
        images, description = message
        if len(description):
            replica = _wrap(rebuild(bytes(description.tolist()).decode(), device))
        replica.zero_grad()
        outputs = tree_leaves(_forward(replica, images.contiguous(memory_format=torch.channels_last)))
        _send(outputs, 0)
        pairs = zip(outputs, _receive(0, device), strict=True)
        torch.autograd.backward([(output * grad).sum() for output, grad in pairs if output.requires_grad])


def _wrap(module: nn.Module) -> DistributedDataParallel:
    return DistributedDataParallel(module, find_unused_parameters=True)  # A frozen trunk's are unused.


def _forward(replica: DistributedDataParallel, images: Tensor) -> Any:
    """With the leader's weights, since only its optimiser and callbacks run. DDP sends the buffers."""
    parameters = [each.data for each in replica.parameters()]
    values = torch.cat([each.flatten() for each in parameters])
    distributed.broadcast(values, 0)
    for each, part in zip(
        parameters, torch.split(values, [each.numel() for each in parameters]), strict=True
    ):
        each.copy_(part.view(each.shape))
    with fast_arithmetic(images.device):
        return replica(images)


def _send(tensors: Sequence[Tensor], rank: int) -> None:
    """As safetensors, since PyTorch's own ways to send tensors of unknown shape use pickle."""
    named = {
        str(k): each.detach().cpu().clone(memory_format=torch.contiguous_format)
        for k, each in enumerate(tensors)
    }
    data = torch.frombuffer(bytearray(safetensors.torch.save(named)), dtype=torch.uint8)
    distributed.send(torch.tensor(len(data)), rank)
    distributed.send(data, rank)


def _receive(rank: int, device: torch.device) -> list[Tensor]:
    distributed.recv(size := torch.tensor(0), rank)
    distributed.recv(data := torch.empty(int(size), dtype=torch.uint8), rank)
    named = safetensors.torch.load(data.numpy().tobytes())
    return [named[str(k)].to(device) for k in range(len(named))]
