"""A model as an ONNX graph: uint8 `pixels` (N, H, W, C) in, one exit's `logits` (N, classes) out."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgesift.model import IMAGE, Add, Affine, Array, AveragePool, Conv, MaxPool, Model, Op, Relu, Window

_OPSET = 17
_IR_VERSION = 8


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
        image = self._node("Cast", self._node("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
        self.real = {IMAGE: image}
        """For each of the model's tensors, the ONNX value that holds it as real numbers."""

    def add(self, op: Op) -> None:
        value = self._compute(op)
        if self._quantized and not op.encoding.is_float:
            encoding = np.float32(op.encoding.scale), np.uint8(op.encoding.zero_point)
            stored = self._node("QuantizeLinear", value, *encoding)
            value = self._node("DequantizeLinear", stored, *encoding)
        self.real[op.name] = value

    def _compute(self, op: Op) -> str:
        # Dense layers become matrix products, which runtimes are quicker at, and their outputs stay (N, C).
        source = self._model.tensors[op.inputs[0]]
        dense = isinstance(op, Conv) and op.groups == 1 and op.window.covers(source.shape)
        if dense or (isinstance(op, Relu | Add | Affine) and self._flat.issuperset(op.inputs)):
            self._flat.add(op.name)
        flat = op.name in self._flat
        inputs = [
            self._node("Unsqueeze", self.real[name], np.array([2, 3]))
            if name in self._flat and not flat
            else self.real[name]
            for name in op.inputs
        ]
        match op:
            case Conv():
                return self._conv(op, inputs[0], dense)
            case Add():
                return self._node("Add", *inputs)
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

    def _conv(self, op: Conv, value: str, dense: bool) -> str:
        source = self._model.tensors[op.inputs[0]]
        if op.centre:
            value = self._node("Sub", value, np.array(op.centre, np.float32).reshape(-1, 1, 1))
        weights = op.weights.transpose(0, 3, 1, 2)
        weights = weights.reshape(len(weights), -1) if dense else weights
        scales = np.ones(len(weights), np.float32) if op.weight_scales is None else op.weight_scales
        operands = [
            self._scaled(weights, scales),
            self._scaled(op.bias, scales * np.float32(source.encoding.scale)),
        ]
        if not dense:
            return self._node("Conv", value, *operands, group=op.groups, **_window(op.window))
        value = value if op.inputs[0] in self._flat else self._node("Flatten", value)
        return self._node("Gemm", value, *operands, transB=1)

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
    return {"kernel_shape": window.size, "strides": window.stride, "pads": window.padding}
