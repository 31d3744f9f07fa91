"""Rules for convolutions, matrix products, pooling and layer norm. Keywords are the nodes' attributes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.evaluation import padding
from edgesift.exchange.onnx_in.values import Builder, View, cells_of
from edgesift.model import Array, AveragePool, Conv, LayerNorm, MaxPool, Relu, Window
from edgesift.model.tensor import require
from edgesift.model.window import MAX_STEP

Sides = tuple[int, int, int, int]


def conv(
    graph: Builder,
    x: View,
    weights: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
) -> View:
    tensor, border = graph.unpadded(x)
    require(not x.fill, f"its input is padded with {x.fill}, not 0")
    require(weights.ndim == 4, f"its weights must have four axes, not {weights.shape}")
    taps = weights.shape[2:]
    require(tuple(kernel_shape or taps) == taps, f"kernel_shape={kernel_shape} contradicts its weights")
    size = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    require(min(dilations) >= 1 and max(size) <= MAX_STEP, f"dilations={dilations} is out of range")
    spread = np.zeros((len(weights), *size, weights.shape[1]), np.float32)
    spread[:, :: dilations[0], :: dilations[1]] = weights.transpose(0, 2, 3, 1)
    return graph.maps(
        graph.add(
            Conv,
            tensor,
            weights=spread,
            bias=np.zeros(len(weights), np.float32) if bias is None else bias,
            stride=tuple(strides),
            padding=_together(border, padding(auto_pad, pads, x.cells.shape[2:], size, strides)),
            groups=group,
        )
    )


def matmul(graph: Builder, x: View, weights: Array) -> View:
    """A dense layer, or a 1×1 convolution where the last axis holds each pixel's channels."""
    x = graph.materialised(x)
    require(
        weights.ndim == 2 and x.cells.shape[-1:] == weights.shape[:1],
        f"weights of {weights.shape} do not fit an input of {x.cells.shape}",
    )
    shape, (inputs, outputs) = graph.shapes[x.tensor], weights.shape
    rows = x.cells.reshape(-1, inputs)
    pixels = rows[:, :1] // shape[2]
    if len(rows) == 1:
        pixels, kernel = np.zeros_like(pixels), weights.T[:, np.argsort(rows[0])].reshape(outputs, *shape)
    else:
        require(
            inputs == shape[2] and (rows == pixels * inputs + np.arange(inputs)).all(),
            "its rows must be the whole input, or the channels of one pixel each",
        )
        kernel = weights.T[:, None, None]
    tensor = graph.add(
        Conv, x.tensor, weights=np.ascontiguousarray(kernel), bias=np.zeros(outputs, np.float32)
    )
    return View(tensor, (pixels * outputs + np.arange(outputs)).reshape(*x.cells.shape[:-1], -1), whole=True)


def gemm(
    graph: Builder,
    x: View,
    weights: Array,
    bias: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> View:
    require(not transA, "transA=1 is not supported")
    product = matmul(graph, x, weights.T if transB else weights)
    return graph.scaled(product, alpha, 0.0 if bias is None else beta * bias)


def pool(
    kind: type[MaxPool | AveragePool],
    graph: Builder,
    x: View,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    storage_order: int = 0,  # Only orders the indices, which nothing may read.
    strides: Sequence[int] = (1, 1),
) -> View:
    tensor, border = graph.unpadded(x)
    require(set(dilations) == {1}, f"dilations={dilations} is not supported")
    require(not ceil_mode or auto_pad != "VALID", "runtimes disagree on ceil_mode=1 with auto_pad=VALID")
    own = padding(auto_pad, pads, x.cells.shape[2:], kernel_shape, strides)
    (rows, columns), (down, across) = kernel_shape, strides
    window = Window((rows, columns), (down, across), _together([0] * 4, own), bool(ceil_mode))
    positions = window.positions((x.cells.shape[2], x.cells.shape[3], 1))
    if kind is AveragePool and any(border) and any(own) and not count_include_pad:
        # Padding that does not count, beyond padding that does, can only be an overhang.
        require(not any(own[:2]), "it counts only a part of its padding")
        window = replace(window, padding=_together(border, [0] * 4), ceil=True)
    else:
        window = replace(window, padding=_together(border, own))
    require(window.positions(graph.shapes[tensor]) == positions, "its last window lies wholly on padding")
    if kind is MaxPool:
        never_wins = x.fill is None or x.fill < -6e4 or (x.fill <= 0 and _is_rectified(graph, tensor))
        require(never_wins, f"its input is padded with {x.fill}, which is supported only after a ReLU")
        return graph.maps(graph.add(MaxPool, tensor, window=window))
    require(not x.fill, f"its input is padded with {x.fill}, not 0")
    counts = bool(count_include_pad or any(border))
    return graph.maps(graph.add(AveragePool, tensor, window=window, count_padding=counts))


def global_pool(kind: type[MaxPool | AveragePool], graph: Builder, x: View) -> View:
    return reduce(kind, graph, x, axes=range(2, x.cells.ndim))


def reduce(
    kind: type[MaxPool | AveragePool],
    graph: Builder,
    x: View,
    axes_input: Array | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> View:
    x = graph.materialised(x)
    over = tuple(axes if axes_input is None else axes_input.tolist())
    if not over and noop_with_empty_axes:
        return x
    shape = graph.shapes[x.tensor]
    first, last = (f(x.cells, axis=over or None, keepdims=bool(keepdims)) for f in (np.min, np.max))
    # Each result must gather one channel's whole columns, whole rows or whole map.
    cells = cells_of(shape)
    for size in (shape[:2], (shape[0], 1), (1, shape[1]), (1, 1)):
        corners, ends = cells[:: size[0], :: size[1]], cells[size[0] - 1 :: size[0], size[1] - 1 :: size[1]]
        if np.array_equal(np.sort(first, None), corners.ravel()) and (last - first == ends.flat[0]).all():
            tensor = graph.add(kind, x.tensor, window=Window(size))
            return View(tensor, np.searchsorted(corners.ravel(), first), whole=True)
    raise ModelError("it must run over the height, the width or both")


def layer_normalization(
    graph: Builder,
    x: View,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,  # The precision of the mean and variance.
) -> View:
    normalised = layer_norm(graph, x, np.array(epsilon), axes=range(x.cells.ndim)[axis:])
    return graph.scaled(normalised, scale, 0.0 if bias is None else bias)


def layer_norm(graph: Builder, x: View, epsilon: Array, *, axes: Sequence[int]) -> View:
    x = graph.materialised(x)
    channels = graph.shapes[x.tensor][2]
    pixels = x.cells // channels
    firsts = pixels.min(axis=tuple(axes), keepdims=True)
    require(
        (pixels == firsts).all() and pixels.size == channels * firsts.size,
        "it must run over the channels of each position",
    )
    return replace(x, tensor=graph.add(LayerNorm, x.tensor, epsilon=float(epsilon.item())))


def _together(first: Sequence[int], second: Sequence[int]) -> Sides:
    top, left, bottom, right = (one + other for one, other in zip(first, second, strict=True))
    return top, left, bottom, right


def _is_rectified(graph: Builder, tensor: str) -> bool:
    op = graph.ops[tensor]
    return isinstance(op, Relu) or (isinstance(op, MaxPool) and _is_rectified(graph, op.inputs[0]))
