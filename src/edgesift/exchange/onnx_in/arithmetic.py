"""Rules for ops that treat each value alone. Keyword arguments are the nodes' attributes."""

from dataclasses import replace

import numpy as np

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.values import Builder, View
from edgesift.model import IMAGE, Activation, Add, Affine, Array, LeakyRelu, Multiply, Relu
from edgesift.model.tensor import MAX_SCALE, require

_TIMES_X = {"sigmoid": "silu", "hard_sigmoid": "hard_swish"}
_WHOLE_NUMBERS = "arithmetic on whole numbers is not supported"


def add(graph: Builder, a: View | Array, b: View | Array) -> View:
    view, other = _view_first(a, b)
    if not isinstance(other, View):
        return graph.scaled(view, 1.0, other)
    first, second, cells = _aligned(graph, view, other)
    return View(graph.add(Add, first, second), cells, whole=True)


def subtract(graph: Builder, a: View | Array, b: View | Array) -> View:
    return add(graph, a, graph.scaled(b, -1.0, 0.0) if isinstance(b, View) else -b)


def multiply(graph: Builder, a: View | Array, b: View | Array) -> View:
    view, other = _view_first(a, b)
    if not isinstance(other, View):
        return graph.scaled(view, other, 0.0)
    first, second, cells = _aligned(graph, view, other)
    tensor = _self_gated(graph, first, second) or _self_gated(graph, second, first)
    return View(tensor or graph.add(Multiply, first, second), cells, whole=True)


def divide(graph: Builder, x: View, divisor: Array) -> View:
    require(divisor.dtype.kind == "f", _WHOLE_NUMBERS)
    return graph.scaled(x, 1 / divisor.astype(np.float64), 0.0)


def batch_norm(
    graph: Builder,
    x: View,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # Only for training.
    training_mode: int = 0,
) -> View:
    require(not training_mode, "it is in training mode: export the network in evaluation mode")
    gain = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    shape = (-1, *[1] * (x.cells.ndim - 2))
    return graph.scaled(x, gain.reshape(shape), (bias - mean * gain).reshape(shape))


def relu(graph: Builder, x: View) -> View:
    return clip(graph, x, np.zeros(()))


def leaky_relu(graph: Builder, x: View, *, alpha: float = 0.01) -> View:
    x = graph.materialised(x)
    return replace(x, tensor=graph.add(LeakyRelu, x.tensor, slope=alpha))


def clip(graph: Builder, x: View, low: Array | None = None, high: Array | None = None) -> View:
    floor, top = -np.inf if low is None else low.item(), np.inf if high is None else high.item()
    require(abs(floor) < MAX_SCALE and floor < top, "it needs a lower bound, below its upper one")
    x = graph.materialised(x)
    source = graph.ops[x.tensor]
    if (floor, top) == (0, 6) and _adds_three(source):
        # Keras and older PyTorch spell the hard sigmoid as relu6(x + 3) / 6.
        gate = graph.add(Activation, source.inputs[0], function="hard_sigmoid")
        return replace(x, tensor=graph.affine(gate, 6, 0))
    ceiling = float(top - floor) if top < MAX_SCALE else None
    tensor = graph.add(Relu, graph.affine(x.tensor, 1, -floor), ceiling=ceiling)
    return replace(x, tensor=graph.affine(tensor, 1, floor))


def activation(function: str, graph: Builder, x: View) -> View:
    x = graph.materialised(x)
    return replace(x, tensor=graph.add(Activation, x.tensor, function=function))


def hard_sigmoid(graph: Builder, x: View, *, alpha: float = 0.2, beta: float = 0.5) -> View:
    if abs(6 * alpha - 1) > 1e-5 or beta != 0.5:
        x = graph.scaled(x, 6 * alpha, 6 * beta - 3)
    return activation("hard_sigmoid", graph, x)


def swish(graph: Builder, x: View, *, alpha: float = 1.0) -> View:
    require(alpha == 1, f"alpha={alpha} is not supported")
    return activation("silu", graph, x)


def gelu(graph: Builder, x: View, *, approximate: str = "none") -> View:
    require(approximate in ("none", "tanh"), f"approximate={approximate!r} is unknown")
    return activation("gelu_tanh" if approximate == "tanh" else "gelu", graph, x)


def _view_first(a: View | Array, b: View | Array) -> tuple[View, View | Array]:
    view, other = (a, b) if isinstance(a, View) else (b, a)
    assert isinstance(view, View)
    require(isinstance(other, View) or other.dtype.kind == "f", _WHOLE_NUMBERS)
    return view, other


def _aligned(graph: Builder, a: View, b: View) -> tuple[str, str, Array]:
    """Two tensors whose elements meet as they would in the model, and the cells of the result."""
    a, b = graph.materialised(a), graph.materialised(b)
    large, small = (a, b) if a.cells.size >= b.cells.size else (b, a)
    cells, partners = np.broadcast_arrays(large.cells, small.cells)
    channels = graph.shapes[large.tensor][2]
    expected = cells if small.cells.size == cells.size else cells % channels
    if cells.size != large.cells.size or not np.array_equal(partners, expected):
        raise ModelError(
            "its inputs must have one shape and layout, or one must have a value for each channel"
        )
    return a.tensor, b.tensor, cells


def _adds_three(op: object) -> bool:
    return (
        isinstance(op, Affine) and op.inputs != (IMAGE,) and (op.gain == 1).all() and (op.offset == 3).all()
    )


def _self_gated(graph: Builder, x: str, gate: str) -> str | None:
    """x × gate as one Activation, if the gate is a multiple of x's own sigmoid or hard sigmoid."""
    op, gain = graph.ops[gate], np.ones(1)
    while isinstance(op, Affine) and op.inputs != (IMAGE,) and not op.offset.any():
        gain = gain * op.gain
        op = graph.ops[op.inputs[0]]
    if isinstance(op, Activation) and op.inputs == (x,) and op.function in _TIMES_X:
        return graph.affine(graph.add(Activation, x, function=_TIMES_X[op.function]), gain, 0)
    return None
