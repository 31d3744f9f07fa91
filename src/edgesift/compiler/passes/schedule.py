"""Lowers a model to kernel calls, with their constants, layouts and addresses in scratch memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from edgesift.compiler.ir.bit_layout import BitLayout
from edgesift.compiler.ir.fused_group import FusedGroup
from edgesift.compiler.ir.layout import ALIGNMENT, Constants, Layout, padded, round_up
from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner, Kernel, LayerKernel
from edgesift.compiler.kernels.copy import ClearKernel, HaloKernel, ImageKernel
from edgesift.compiler.kernels.elementwise import elementwise_kernel
from edgesift.compiler.kernels.epilogue import trace_epilogue
from edgesift.compiler.kernels.layer_norm import LayerNormKernel
from edgesift.compiler.kernels.pooling import pooling_kernel
from edgesift.compiler.kernels.resize import ResizeKernel
from edgesift.compiler.passes.fusion import fuse
from edgesift.compiler.passes.memory import plan_memory
from edgesift.compiler.passes.permute_channels import permute_channels
from edgesift.compiler.passes.select_kernel import select_planner
from edgesift.compiler.targets import Target
from edgesift.model import Conv, LayerNorm, Model, Pool, Resize
from edgesift.model.class_maps import class_maps
from edgesift.model.tensor import require

MAX_SCRATCH_BYTES = 2**31


class Buffer(NamedTuple):
    """A tensor in scratch memory. A picture gets a copy for each centre that pads it."""

    tensor: str
    centre: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Call:
    layer: str
    """The first op of the group that it serves."""
    kernel: Kernel
    constants: Constants
    buffers: tuple[Buffer, ...]
    """The output and then the inputs. A kernel that writes a picture reads the caller's array."""
    stage: int
    needed_by: int
    """A bit for each stage whose logits depend on this call."""
    first_channel: int = 0
    """Where in the output it starts to write."""


@dataclass(frozen=True)
class _Work:
    stage: int
    needed_by: int
    group: FusedGroup
    inputs: list[Buffer]
    planner: ConvPlanner | None


class Schedule:
    def __init__(self, model: Model, target: Target) -> None:
        model = permute_channels(model, target.lanes) if target.shuffle else model
        self.model, self.target = model, target
        self.kernels: dict[str, LayerKernel] = {}
        """For the op at the head of each group, the kernel chosen."""
        self.calls: list[Call] = []
        self.class_maps = class_maps(model)
        maps = [each.tensor for each in self.class_maps if each]
        self._results = [*maps, *(stage.logits for stage in model.stages)]
        """The tensors that callers read once `classify` has returned."""
        work = list(_plan_work(model, target, maps))
        self.cycles = {item.group.head.name: item.planner.cycles for item in work if item.planner}
        """For each convolution, its planner's estimate."""
        self._layouts = _lay_out(model, work, target.lanes)
        for item in work:
            self._copy_pictures(item, work)
            self._add_group(item)
        self._place_buffers()

    @property
    def labels(self) -> dict[str, str]:
        return {name: kernel.label for name, kernel in self.kernels.items()}

    def addresses(self, call: Call) -> list[int]:
        """Where in scratch memory each of a call's arguments lies."""
        addresses = [self._offsets[buffer] + self._layouts[buffer].origin for buffer in call.buffers]
        addresses[0] += self._layouts[call.buffers[0]].offset(0, 0, call.first_channel)
        return addresses + ([self._offsets[call]] if call.kernel.workspace_bytes else [])

    def logits_address(self, stage: int) -> int:
        return self.result(self.model.stages[stage].logits)[0]

    def result(self, tensor: str) -> tuple[int, Layout]:
        """Where in scratch memory a stage's logits or class map lies, and how."""
        layout = self._layouts[Buffer(tensor)]
        return self._offsets[Buffer(tensor)] + layout.origin, layout

    def _copy_pictures(self, item: _Work, work: list[_Work]) -> None:
        model = self.model
        for buffer in item.inputs:
            if model.tensors[buffer.tensor].is_picture and all(c.buffers[0] != buffer for c in self.calls):
                needed_by = reduce(or_, (reader.needed_by for reader in work if buffer in reader.inputs))
                layer, layout, constants = item.group.head.name, self._layouts[buffer], Constants()
                kernel: Kernel = ImageKernel(layout)
                for op in model.ops:
                    if isinstance(op, Resize) and op.name == buffer.tensor:
                        kernel = ResizeKernel.of(op, model.preprocessing.shape, layout, constants)
                        layer, self.kernels[op.name] = op.name, kernel
                self._add_writer(Call(layer, kernel, constants, (buffer,), item.stage, needed_by))

    def _add_group(self, item: _Work) -> None:
        group, constants = item.group, Constants()
        buffers = (Buffer(group.output), *item.inputs)
        layouts = [self._layouts[buffer] for buffer in buffers]
        channels = group.channels or range(layouts[0].shape[2])
        layouts[0] = replace(layouts[0], shape=(*layouts[0].shape[:2], len(channels)))
        head, kernel = group.head, self._kernel(item, layouts, constants)
        self.kernels[head.name] = kernel
        self._add_writer(
            Call(head.name, kernel, constants, buffers, item.stage, item.needed_by, channels.start)
        )

    def _kernel(self, item: _Work, layouts: list[Layout], constants: Constants) -> LayerKernel:
        if item.planner:
            return item.planner.kernel(layouts, constants)
        epilogue = trace_epilogue(self.model, item.group, layouts, constants, self.target)
        head = item.group.head
        source = self.model.tensors[head.inputs[0]]
        if isinstance(head, Pool):
            return pooling_kernel(head, source, epilogue, constants)
        if isinstance(head, LayerNorm):
            return LayerNormKernel.of(head, source.encoding, epilogue, constants)
        return elementwise_kernel(head, epilogue)

    def _add_writer(self, call: Call) -> None:
        """Add a call, and another to fill what it leaves out: a halo, or the end of a word of bits."""
        buffer = call.buffers[0]
        layout = self._layouts[buffer]
        fill = partial(Call, call.layer, buffers=(buffer,), stage=call.stage, needed_by=call.needed_by)
        if isinstance(layout, BitLayout) and layout.pitch - layout.shape[2] >= self.target.lanes:
            self.calls.append(fill(ClearKernel(layout.size), Constants()))
        self.calls.append(call)
        if any(layout.halo) and not call.first_channel:
            encoding, padding = self.model.tensors[buffer.tensor].encoding, Constants()
            pixel = np.broadcast_to(buffer.centre or encoding.zero_points, layout.shape[2])
            padding.add(
                np.tile(padded(pixel.astype(encoding.dtype), layout.pitch), HaloKernel.pixels(layout))
            )
            self.calls.append(fill(HaloKernel(layout), padding))

    def _place_buffers(self) -> None:
        lives: dict[Buffer | Call, range] = {}
        sizes: dict[Buffer | Call, int] = {}
        for moment, call in enumerate(self.calls):
            for buffer in call.buffers:
                lives[buffer] = range(lives[buffer].start if buffer in lives else moment, moment + 1)
                sizes[buffer] = self._layouts[buffer].size
            if workspace := call.kernel.workspace_bytes:
                lives[call], sizes[call] = range(moment, moment + 1), round_up(workspace, ALIGNMENT)
        for buffer in map(Buffer, self._results):
            lives[buffer] = range(lives[buffer].start, len(self.calls))
        self._offsets, self.scratch_bytes = plan_memory(sizes, lives)
        require(
            self.scratch_bytes <= MAX_SCRATCH_BYTES,
            f"the model needs {self.scratch_bytes >> 20} MiB of scratch memory, and the limit is 2048",
        )


def _plan_work(model: Model, target: Target, kept: Collection[str]) -> Iterator[_Work]:
    needed_by: dict[str, int] = defaultdict(int)
    for index in range(len(model.stages)):
        for op in model.ops_for([index]):
            needed_by[op.name] |= 1 << index
    for index, stage in enumerate(model.stages):
        for group in fuse(model, stage, kept):
            if needed_by[group.output]:
                inputs, planner = [Buffer(name) for name in group.inputs], None
                if isinstance(group.head, Conv):
                    inputs[0] = Buffer(group.inputs[0], group.head.centre)
                    planner = select_planner(ConvLayer(model, group, group.head, target))
                yield _Work(index, needed_by[group.output], group, inputs, planner)


def _lay_out(model: Model, work: list[_Work], lanes: int) -> dict[Buffer, Layout]:
    """A buffer has room for the whole vectors that are stored in it, and the halo that its readers need."""
    layouts: dict[Buffer, Layout] = {}
    for item in work:
        for buffer in item.inputs:
            tensor = model.tensors[buffer.tensor]
            if tensor.is_picture:
                layouts.setdefault(buffer, Layout(tensor.shape, False, tensor.shape[2]))
        if item.planner:
            layouts[item.inputs[0]] = item.planner.input_layout(layouts[item.inputs[0]])
        output, tensor = Buffer(item.group.output), model.tensors[item.group.output]
        channels = item.group.channels or range(tensor.shape[2])
        pitch = round_up(channels.start + round_up(len(channels), lanes), lanes)
        layouts[output] = Layout(tensor.shape, tensor.encoding.is_float, pitch)
    return layouts
