"""The ops of a graph: their settings, their rules and their float32 arithmetic."""

from typing import TypeAlias

from edgesift.model.ops.base import IMAGE
from edgesift.model.ops.binarize import Binarize
from edgesift.model.ops.concat import Concat
from edgesift.model.ops.conv import Conv
from edgesift.model.ops.elementwise import Activation, Add, Affine, Blend, LeakyRelu, Multiply, Relu
from edgesift.model.ops.layer_norm import LayerNorm
from edgesift.model.ops.pooling import AveragePool, MaxPool
from edgesift.model.ops.resize import Resize
from edgesift.model.ops.upsample import Upsample

__all__ = [
    "IMAGE",
    "Activation",
    "Add",
    "Affine",
    "AveragePool",
    "Binarize",
    "Blend",
    "Concat",
    "Conv",
    "Elementwise",
    "LayerNorm",
    "LeakyRelu",
    "MaxPool",
    "Multiply",
    "Op",
    "Pool",
    "Relu",
    "Resize",
    "Upsample",
]

Elementwise: TypeAlias = Activation | Add | Affine | Binarize | Blend | LeakyRelu | Multiply | Relu
Pool: TypeAlias = AveragePool | MaxPool
Op: TypeAlias = Conv | Elementwise | Pool | Concat | LayerNorm | Resize | Upsample
