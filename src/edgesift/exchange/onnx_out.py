"""A model as an ONNX graph: uint8 `pixels` (N, H, W, C) in, one exit's `logits` (N, classes) out."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgesift.model import (
    IMAGE,
    Activation,
    Add,
    Affine,
    Array,
    AveragePool,
    Concat,
    Conv,
    Elementwise,
    MaxPool,
    Model,
    Multiply,
    Op,
    Relu,
    Window,
)

_OPSET = 22
"""The first whose `ceil_mode` drops a window that starts on padding."""
_IR_VERSION = 10


def to_onnx(model: Model, stage: int, quantized: bool = True, batch: int | str = "N") -> onnx.ModelProto:
    """With `quantized`, int8 layers keep their scales as quantise and dequantise nodes. Without, all is float."""
    graph = _Graph(model, quantized)
    for op in model.ops_for([stage]):
        graph.add(op)
    logits = graph.real[model.stages[stage].logits]
    graph.nodes.append(helper.make_node("Flatten", [logits], ["logits"]))
    result = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "edgesift",
            [helper.make_tensor_value_info("pixels", TensorProto.UINT8, [batch, *model.preprocessing.shape])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, len(model.classes)])],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="edgesift",
    )
    helper.set_model_props(
        result, {"classes": json.dumps(model.classes), "preprocessing": json.dumps(vars(model.preprocessing))}
    )
    return result


class _Graph:
    def __init__(self, model: Model, quantized: bool) -> None:
        self._model, self._quantized = model, quantized
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._flat: set[str] = set()
        self._stored: dict[str, str] = {}
        image = self._node("Cast", self._node("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
        self.real = {IMAGE: image}
        """For each of the model's tensors, the ONNX value that holds it as real numbers."""

    def add(self, op: Op) -> None:
        value = self._compute(op)
        if self._quantized and not op.encoding.is_float:
            encoding = _per_axis(op.encoding.scales, op.encoding.zero_points)
            stored = self._stored[op.name] = self._node("QuantizeLinear", value, *encoding, axis=1)
            value = self._node("DequantizeLinear", stored, *encoding, axis=1)
        self.real[op.name] = value

    def _compute(self, op: Op) -> str:
        # Dense layers become matrix products, which runtimes are quicker at, and their outputs stay (N, C).
        source = self._model.tensors[op.inputs[0]]
        dense = isinstance(op, Conv) and op.groups == 1 and op.window.covers(source.shape)
        if dense or (isinstance(op, Elementwise) and self._flat.issuperset(op.inputs)):
            self._flat.add(op.name)
        flat = op.name in self._flat
        inputs = [self.real[name] if flat else self._as_maps(name, self.real[name]) for name in op.inputs]
        match op:
            case Conv():
                return self._conv(op, inputs[0], dense)
            case Add():
                return self._node("Add", *inputs)
            case Multiply():
                return self._node("Mul", *inputs)
            case Concat():
                return self._node("Concat", *inputs, axis=1)
            case Activation():
                return self._activation(op, inputs[0])
            case Affine():
                shape = (-1,) if flat else (-1, 1, 1)
                return self._node(
                    "Add", self._node("Mul", inputs[0], op.gain.reshape(shape)), op.offset.reshape(shape)
                )
            case Relu() if op.ceiling is None:
                return self._node("Relu", *inputs)
            case Relu():
                return self._node("Clip", *inputs, np.float32(0), np.float32(op.ceiling))
            case MaxPool():
                return self._node("MaxPool", *inputs, **_window(op.window))
            case AveragePool() if op.window.covers(source.shape):
                return self._node("GlobalAveragePool", *inputs)
            case AveragePool():
                return self._node(
                    "AveragePool", *inputs, count_include_pad=int(op.count_padding), **_window(op.window)
                )

    def _activation(self, op: Activation, value: str) -> str:
        if op.function == "hard_swish":
            return self._node("HardSwish", value)
        if op.function == "hard_sigmoid":
            return self._node("HardSigmoid", value, alpha=1 / 6, beta=0.5)
        gate = self._node("Sigmoid", value)
        return self._node("Mul", value, gate) if op.function == "silu" else gate

    def _conv(self, op: Conv, value: str, dense: bool) -> str:
        encoding = self._model.tensors[op.inputs[0]].encoding
        if op.centre:
            value = self._node("Sub", value, np.array(op.centre, np.float32).reshape(-1, 1, 1))
        # An int8 layer's weights hold its input's scales: either the input sheds them or the weights do.
        weights = op.weights
        if op.inputs[0] in self._stored:
            value = self._node(
                "DequantizeLinear",
                self._stored[op.inputs[0]],
                *_per_axis(np.float32(1), encoding.zero_points),
                axis=1,
            )
            value = value if dense else self._as_maps(op.inputs[0], value)
        elif not self._quantized:
            weights = weights / op.per_weight(encoding.scales)
        weights = weights.transpose(0, 3, 1, 2)
        weights = weights.reshape(len(weights), -1) if dense else weights
        scales = np.ones(len(weights), np.float32) if op.weight_scales is None else op.weight_scales
        operands = [self._scaled(weights, scales), self._scaled(op.bias, scales)]
        if not dense:
            return self._node("Conv", value, *operands, group=op.groups, **_window(op.window))
        value = value if op.inputs[0] in self._flat else self._node("Flatten", value)
        return self._node("Gemm", value, *operands, transB=1)

    def _as_maps(self, name: str, value: str) -> str:
        return self._node("Unsqueeze", value, np.array([2, 3])) if name in self._flat else value

    def _scaled(self, array: Array, scales: Array) -> str | Array:
        if self._quantized and array.dtype != np.float32:
            return self._node("DequantizeLinear", array, scales, np.zeros(len(scales), array.dtype), axis=0)
        real: Array = (array * scales.reshape(-1, *[1] * (array.ndim - 1))).astype(np.float32)
        return real

    def _node(self, kind: str, *inputs: str | Array | np.generic, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], name=output, **attributes))
        return output

    def _constant(self, value: Array | np.generic) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _window(window: Window) -> dict[str, Any]:
    rounding = {"ceil_mode": 1} if window.ceil else {}
    return {"kernel_shape": window.size, "strides": window.stride, "pads": window.padding, **rounding}


def _per_axis(scales: Array | np.generic, zero_points: Array) -> list[Array]:
    """As two scalars if all channels agree, otherwise as two arrays of one length."""
    pair = np.broadcast_arrays(scales, zero_points)
    return [np.asarray(array[0]) if all(np.ptp(each) == 0 for each in pair) else array for array in pair]
