"""The model type, its ops, its interpreter and its file."""

from edgesift.model.file import load_model, save_model
from edgesift.model.model import Model, Round
from edgesift.model.ops import (
    IMAGE,
    Activation,
    Add,
    Affine,
    AveragePool,
    Binarize,
    Blend,
    Concat,
    Conv,
    Elementwise,
    MaxPool,
    Multiply,
    Op,
    Pool,
    Relu,
    Resize,
)
from edgesift.model.policy import Policy
from edgesift.model.stage import SPEEDS, PolicyThreshold, Speed, Stage, Threshold, exit_for
from edgesift.model.tensor import FLOAT, Array, Encoding, Shape, Tensor
from edgesift.model.window import Window

__all__ = [
    "FLOAT",
    "IMAGE",
    "SPEEDS",
    "Activation",
    "Add",
    "Affine",
    "Array",
    "AveragePool",
    "Binarize",
    "Blend",
    "Concat",
    "Conv",
    "Elementwise",
    "Encoding",
    "MaxPool",
    "Model",
    "Multiply",
    "Op",
    "Policy",
    "PolicyThreshold",
    "Pool",
    "Relu",
    "Resize",
    "Round",
    "Shape",
    "Speed",
    "Stage",
    "Tensor",
    "Threshold",
    "Window",
    "exit_for",
    "load_model",
    "save_model",
]
