"""From a model to the calls that run it: kernels, their constants and their places in scratch memory."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from edgesift.compiler.code import Code
from edgesift.compiler.conv import plan_conv
from edgesift.compiler.copies import HaloKernel, ImageKernel
from edgesift.compiler.fusion import fuse
from edgesift.compiler.layout import ALIGNMENT, NO_HALO, Constants, Halo, Layout, round_up
from edgesift.compiler.memory import plan_memory
from edgesift.compiler.sweep import sweep_kernel
from edgesift.compiler.targets import Target
from edgesift.model import IMAGE, Conv, Model
from edgesift.model.tensor import require

MAX_SCRATCH_BYTES = 2**31


class Kernel(Protocol):
    """A hashable description of one function. Equal kernels are compiled once."""

    def emit(self, code: Code) -> None: ...


class Buffer(NamedTuple):
    """A tensor in scratch memory. The image gets a copy for each centre that pads it."""

    tensor: str
    centre: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Call:
    kernel: Kernel
    constants: Constants
    buffers: tuple[Buffer, ...]
    """The output and then the inputs. An ImageKernel's input is the caller's array."""
    stage: int
    needed_by: int
    """A bit for each stage whose logits depend on this call."""
    workspace_bytes: int = 0
    """Room that only this call uses. If there is any, its address is the last argument."""


class Schedule:
    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target = model, target
        self.labels: dict[str, str] = {}
        """For the op at the head of each chain, the kernel chosen."""
        self.calls: list[Call] = []
        self._halos: dict[Buffer, Halo] = defaultdict(lambda: NO_HALO)
        self._add_calls()
        self._place_buffers()

    def layout(self, buffer: Buffer) -> Layout:
        tensor = self.model.tensors[buffer.tensor]
        pitch = round_up(tensor.shape[2], 1 if buffer.tensor == IMAGE else self.target.lanes)
        return Layout(tensor.shape, tensor.encoding.is_float, pitch, self._halos[buffer])

    def address(self, buffer: Buffer) -> int:
        return self._offsets[buffer] + self.layout(buffer).origin

    def addresses(self, call: Call) -> list[int]:
        """Where in scratch memory each of a call's arguments lies."""
        return [*map(self.address, call.buffers), *([self._offsets[call]] if call.workspace_bytes else [])]

    def logits_address(self, stage: int) -> int:
        return self.address(Buffer(self.model.stages[stage].logits))

    def _add_calls(self) -> None:
        model = self.model
        needed_by: dict[str, int] = defaultdict(int)
        for index in range(len(model.stages)):
            for op in model.ops_for([index]):
                needed_by[op.name] |= 1 << index

        work = []
        image_needed_by: dict[Buffer, int] = defaultdict(int)
        for index, stage in enumerate(model.stages):
            for chain in fuse(model, stage):
                if not needed_by[chain.output]:
                    continue
                inputs, plan = [Buffer(name) for name in chain.inputs], None
                if isinstance(chain.head, Conv):
                    plan = plan_conv(model, chain, chain.head, self.target)
                    inputs[0] = Buffer(inputs[0].tensor, chain.head.centre)
                    top, left, bottom, right = map(max, self._halos[inputs[0]], plan.halo)
                    self._halos[inputs[0]] = top, left, bottom, right
                for buffer in inputs:
                    if buffer.tensor == IMAGE:
                        image_needed_by[buffer] |= needed_by[chain.output]
                work.append((index, chain, inputs, plan))

        for index, chain, inputs, plan in work:
            for buffer in inputs:
                if mask := image_needed_by.pop(buffer, 0):
                    self._add_writer(
                        Call(ImageKernel(self.layout(buffer)), Constants(), (buffer,), index, mask)
                    )
            buffers, constants = (Buffer(chain.output), *inputs), Constants()
            layouts = [self.layout(buffer) for buffer in buffers]
            kernel = (
                plan.kernel(layouts, constants)
                if plan
                else sweep_kernel(model, chain, layouts, constants, self.target)
            )
            self.labels[chain.head.name] = kernel.label
            self._add_writer(
                Call(kernel, constants, buffers, index, needed_by[chain.output], kernel.workspace_bytes)
            )

    def _add_writer(self, call: Call) -> None:
        """Add a call, and another to fill its output's halo if it has one."""
        self.calls.append(call)
        buffer = call.buffers[0]
        layout = self.layout(buffer)
        if any(layout.halo):
            encoding = self.model.tensors[buffer.tensor].encoding
            pixel = np.full(layout.pitch, buffer.centre or encoding.zero_point, encoding.dtype)
            padding = Constants()
            padding.add(np.tile(pixel, HaloKernel.pixels(layout)))
            self.calls.append(Call(HaloKernel(layout), padding, (buffer,), call.stage, call.needed_by))

    def _place_buffers(self) -> None:
        lives: dict[Buffer | Call, range] = {}
        for moment, call in enumerate(self.calls):
            for key in (*call.buffers, call) if call.workspace_bytes else call.buffers:
                lives[key] = range(lives[key].start if key in lives else moment, moment + 1)
        for stage in self.model.stages:
            lives[Buffer(stage.logits)] = range(lives[Buffer(stage.logits)].start, len(self.calls))
        sizes = {
            key: round_up(key.workspace_bytes, ALIGNMENT) if isinstance(key, Call) else self.layout(key).size
            for key in lives
        }
        self._offsets, self.scratch_bytes = plan_memory(sizes, lives)
        require(
            self.scratch_bytes <= MAX_SCRATCH_BYTES,
            f"the model needs {self.scratch_bytes >> 20} MiB of scratch memory, and the limit is 2048",
        )
