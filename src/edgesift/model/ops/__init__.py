"""The ops of a graph: their settings, their rules and their float32 arithmetic."""

from typing import TypeAlias

from edgesift.model.ops.base import IMAGE
from edgesift.model.ops.concat import Concat
from edgesift.model.ops.conv import Conv
from edgesift.model.ops.elementwise import Activation, Add, Affine, Multiply, Relu
from edgesift.model.ops.pooling import AveragePool, MaxPool

__all__ = [
    "IMAGE",
    "Activation",
    "Add",
    "Affine",
    "AveragePool",
    "Concat",
    "Conv",
    "Elementwise",
    "MaxPool",
    "Multiply",
    "Op",
    "Pool",
    "Relu",
]

Elementwise: TypeAlias = Activation | Add | Affine | Multiply | Relu
Pool: TypeAlias = AveragePool | MaxPool
Op: TypeAlias = Conv | Elementwise | Pool | Concat
