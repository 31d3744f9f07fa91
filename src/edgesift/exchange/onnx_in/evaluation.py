"""Runs single ONNX nodes, in float32 and on a batch of one, with onnx's reference evaluator.

That evaluator pools in Python loops, shares `ceil_mode`'s overhang between both ends, and lets `momentum`
into an old batch norm, so those ops are written out here.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper
from onnx.reference import ReferenceEvaluator

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.network import Network, first_line
from edgesift.model import Array
from edgesift.model.tensor import require

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def widened(values: Array) -> Array:
    """Floats of any width as float32."""
    values = np.asarray(values)
    return values.astype(np.float32, copy=False) if "float" in values.dtype.name else values


def run(network: Network, node: NodeProto, inputs: Sequence[Any]) -> list[Array]:
    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    # Given a bare node, the evaluator would read it by the newest opset.
    graph = helper.make_graph([node], "node", [], list(map(helper.make_empty_tensor_value_info, node.output)))
    try:
        with np.errstate(all="ignore"):
            evaluator = ReferenceEvaluator(graph, opsets={"": network.opset})
            return [np.asarray(output) for output in evaluator.run(None, feeds)]
    except Exception as error:  # The evaluator lets NumPy's and its own errors of every type through.
        raise ModelError(f"it cannot run on this input: {first_line(error)}") from None


def run_on_image(network: Network, node: NodeProto, inputs: Sequence[Any]) -> list[Array]:
    """As `run`, for a node whose input comes from the image."""
    match node.op_type:
        case "MaxPool" | "AveragePool":
            return [_pool(inputs[0], node.op_type == "MaxPool", attributes(node))]
        case "BatchNormalization":
            scale, bias, mean, variance = (x.reshape(-1, *[1] * (inputs[0].ndim - 2)) for x in inputs[1:])
            spread = np.sqrt(variance + np.float32(attributes(node).get("epsilon", 1e-5)))
            return [(inputs[0] - mean) / spread * scale + bias]
        case "Cast" | "Dropout":
            return [inputs[0]]
        case "Reshape" if len(inputs[1]) and inputs[1][0] == network.dimensions[0]:
            inputs = [inputs[0], np.array([1, *inputs[1][1:]])]
    return run(network, node, inputs)


def padding(
    auto_pad: str, pads: Sequence[int], lengths: Sequence[int], size: Sequence[int], strides: Sequence[int]
) -> list[int]:
    """(top, left, bottom, right) for a convolution or pooling."""
    if auto_pad == "NOTSET":
        return list(pads)
    require(auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad={auto_pad!r} is unknown")
    require(not any(pads), "it has both pads and auto_pad")
    totals = [
        0 if auto_pad == "VALID" else max(0, (length - 1) // stride * stride + taps - length)
        for length, taps, stride in zip(lengths, size, strides, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return more + less if auto_pad == "SAME_LOWER" else less + more


def _pool(x: Array, largest: bool, settings: dict[str, Any]) -> Array:
    size, strides = settings["kernel_shape"], settings.get("strides", (1, 1))
    pads = padding(
        settings.get("auto_pad", "NOTSET"), settings.get("pads", [0] * 4), x.shape[2:], size, strides
    )
    starts = []
    for length, taps, stride, before, after in zip(x.shape[2:], size, strides, pads, pads[2:], strict=False):
        last = before + length + after - taps
        if settings.get("ceil_mode"):
            last = min(last + stride - 1, before + length - 1)
        starts.append(np.arange(0, last + 1, stride))
    # NaN marks the taps that take no part.
    fill = 0 if settings.get("count_include_pad") else np.nan
    x = np.pad(x, ((0, 0), (0, 0), pads[0::2], pads[1::2]), constant_values=fill)
    x = np.pad(x, ((0, 0), (0, 0), (0, size[0]), (0, size[1])), constant_values=np.nan)
    windows = [
        x[:, :, starts[0][:, None] + row, starts[1] + column] for row, column in product(*map(range, size))
    ]
    pooled: Array = np.nanmax(windows, axis=0) if largest else np.nanmean(windows, axis=0)
    return pooled
