"""The interfaces of kernels, and of the planners that make a convolution's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from edgesift.compiler.ir.builder import Code
from edgesift.compiler.ir.fused_group import FusedGroup
from edgesift.compiler.ir.layout import Constants, Halo, Layout
from edgesift.compiler.kernels.epilogue import Epilogue, trace_epilogue
from edgesift.compiler.targets import Target
from edgesift.model import Conv, Model, Tensor


class Kernel(ABC):
    """A hashable description of one function. Equal kernels are compiled once."""

    @property
    def workspace_bytes(self) -> int:
        """Scratch memory that only this call uses. If there is any, its address is the last argument."""
        return 0

    @abstractmethod
    def emit(self, code: Code) -> None: ...


class LayerKernel(Kernel):
    """One that computes ops of the model, unlike those that only copy or pad."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its key in saved device profiles, which must never change."""

    @property
    def label(self) -> str:
        """What `inspect` shows."""
        return self.kind


@dataclass(frozen=True)
class ConvLayer:
    """A fused group with the convolution `op` at its head, to be compiled for `target`."""

    model: Model
    group: FusedGroup
    op: Conv
    target: Target

    @property
    def source(self) -> Tensor:
        return self.model.tensors[self.op.inputs[0]]

    def epilogue(self, layouts: Sequence[Layout], constants: Constants) -> Epilogue:
        return trace_epilogue(self.model, self.group, layouts, constants, self.target)


class ConvPlanner(Protocol):
    """One algorithm's plan for a layer. It is made before memory is laid out, and its kernel after."""

    cycles: float
    """Estimated, for one image."""
    halo: Halo
    """The padding that its kernel reads from memory."""
    is_required: bool = False
    """Whether it must be chosen, even if another would be quicker."""

    def __init__(self, layer: ConvLayer) -> None: ...

    @staticmethod
    def suits(layer: ConvLayer) -> bool: ...

    def input_layout(self, layout: Layout) -> Layout:
        """The input's layout, as its other readers have it so far, changed to serve this one too."""
        top, left, bottom, right = map(max, layout.halo, self.halo)
        return replace(layout, halo=(top, left, bottom, right))

    def kernel(self, layouts: Sequence[Layout], constants: Constants) -> LayerKernel:
        """`layouts` are the output's and then the inputs'. Its weights are added to `constants`."""
