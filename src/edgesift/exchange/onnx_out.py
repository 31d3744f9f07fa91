"""A model as an ONNX graph: uint8 `pixels` (N, H, W, C) in, one exit's `logits` (N, classes) out."""

import json
import math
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
    Binarize,
    Blend,
    Concat,
    Conv,
    Elementwise,
    LayerNorm,
    LeakyRelu,
    MaxPool,
    Model,
    Multiply,
    Op,
    Pool,
    Relu,
    Resize,
    Shape,
    Upsample,
    Window,
)
from edgesift.model.ops.binarize import signed_sums

_OPSET, _IR_VERSION = 17, 8
_NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def to_onnx(model: Model, stage: int, quantized: bool = True, batch: int | str = "N") -> onnx.ModelProto:
    """With `quantized`, int8 layers keep their weights and their rounding. Without, nothing is rounded.

    The rounding is plain arithmetic. Given QuantizeLinear with a scale for each channel, ONNX Runtime and
    OpenVINO either refuse the graph or give other answers.
    """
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
        self._maxima = {op.name for op in model.ops if isinstance(op, MaxPool)}
        self._flat: set[str] = set()
        self._steps: dict[str, str] = {}
        """For each rounded tensor, the ONNX value that holds it in whole steps from its zero point."""
        image = self._node("Cast", self._node("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
        self.real = {IMAGE: image}
        """For each of the model's tensors, the ONNX value that holds it as real numbers."""

    def add(self, op: Op) -> None:
        value = self._compute(op)
        if self._quantized and not (op.encoding.is_float or isinstance(op, Resize)):
            scales, zero = (
                self._by_channel(op, each) for each in (op.encoding.scales, op.encoding.zero_points)
            )
            steps = self._node("Round", self._node("Div", value, scales))
            self._steps[op.name] = self._node("Min", self._node("Max", steps, -zero), 255 - zero)
            value = self._node("Mul", self._steps[op.name], scales)
        self.real[op.name] = value

    def _compute(self, op: Op) -> str:
        # Dense layers become matrix products, which runtimes are quicker at, and their outputs stay (N, C).
        source = self._model.tensors[op.inputs[0]]
        dense = self._model.is_dense(op)
        if dense or (isinstance(op, Elementwise) and self._flat.issuperset(op.inputs)):
            self._flat.add(op.name)
        flat = op.name in self._flat
        inputs = [self.real[name] if flat else self._as_maps(name, self.real[name]) for name in op.inputs]
        match op:
            case Conv():
                return self._conv(op, inputs[0], dense)
            case Add():
                return self._node("Add", *inputs)
            case Blend():
                parts = zip(inputs, op.weights, strict=True)
                return self._node("Add", *(self._node("Mul", x, np.float32(weight)) for x, weight in parts))
            case Resize():
                down, across = (op.overlaps(source.shape, axis).astype(np.float32) for axis in (0, 1))
                sums = self._node("MatMul", down, self._node("MatMul", inputs[0], across.T))
                return self._node("Round", self._node("Mul", sums, op.share(source.shape)))
            case Upsample():
                return self._node(
                    "Resize", inputs[0], "", np.array([1, 1, *op.factors], np.float32), **_NEAREST
                )
            case Multiply():
                return self._node("Mul", *inputs)
            case Concat():
                return self._node("Concat", *inputs, axis=1)
            case Activation():
                return self._activation(op, inputs[0])
            case LeakyRelu():
                return self._node("LeakyRelu", *inputs, alpha=float(op.slope))
            case LayerNorm():
                last = self._node("Transpose", *inputs, perm=[0, 2, 3, 1])
                ones = np.ones(source.shape[2], np.float32)
                normalised = self._node("LayerNormalization", last, ones, 0 * ones, epsilon=float(op.epsilon))
                return self._node("Transpose", normalised, perm=[0, 3, 1, 2])
            case Binarize():
                return self._binarize(op, inputs[0], source.encoding.scales)
            case Affine():
                scaled = self._node("Mul", inputs[0], self._by_channel(op, op.gain))
                return self._node("Add", scaled, self._by_channel(op, op.offset))
            case Relu() if op.ceiling is None:
                return self._node("Relu", *inputs)
            case Relu():
                return self._node("Clip", *inputs, np.float32(0), np.float32(op.ceiling))
            case AveragePool() if op.window.covers(source.shape):
                return self._node("GlobalAveragePool", *inputs)
            case MaxPool() | AveragePool():
                return self._pool(op, inputs[0], source.shape)

    def _pool(self, op: Pool, value: str, shape: Shape) -> str:
        """Runtimes disagree on `ceil_mode`, so the last window's overhang is written as uncounted padding."""
        window, pads = op.window, np.array(op.window.padding)
        reach = (np.array(window.positions(shape)) - 1) * window.stride + window.size
        overhang = np.array([0, 0, *np.maximum(reach - shape[:2] - pads[:2] - pads[2:], 0)])
        settings = _window(window) | {"pads": (pads + overhang).tolist()}
        if isinstance(op, MaxPool):
            return self._node("MaxPool", value, **settings)
        counted = op.count_padding and pads.any()
        if counted and overhang.any():
            value = self._node("Pad", value, np.array([0, 0, *pads[:2], 0, 0, *pads[2:]], np.int64))
            return self._node("AveragePool", value, **settings | {"pads": overhang.tolist()})
        return self._node("AveragePool", value, count_include_pad=int(counted), **settings)

    def _binarize(self, op: Binarize, value: str, scales: Array) -> str:
        # Half way between whole sums, so that a runtime's rounding cannot cross a threshold.
        thresholds = (op.thresholds - (0 if op.thresholds.dtype.kind == "f" else 0.5)) * scales
        sums = (op.step * signed_sums(op.levels)).astype(np.float32)
        result = sums[0]
        for threshold, above in zip(thresholds, sums[1:], strict=True):
            reached = self._node("GreaterOrEqual", value, self._by_channel(op, threshold))
            result = self._node("Where", reached, above, result)
        return str(result)

    def _activation(self, op: Activation, value: str) -> str:
        if op.function not in ("sigmoid", "hard_sigmoid") and op.inputs[0] in self._maxima:
            # OpenVINO would move these ahead of the pooling, although they do not rise everywhere.
            value = self._node("AveragePool", value, kernel_shape=(1, 1))
        if op.function in ("gelu", "gelu_tanh"):
            return self._gelu(value, with_tanh=op.function == "gelu_tanh")
        if op.function == "hard_swish":
            return self._node("HardSwish", value)
        if op.function == "hard_sigmoid":
            return self._node("HardSigmoid", value, alpha=1 / 6, beta=0.5)
        gate = self._node("Sigmoid", value)
        return self._node("Mul", value, gate) if op.function == "silu" else gate

    def _gelu(self, x: str, with_tanh: bool) -> str:
        """Spelled out, since Gelu needs opset 20."""
        if with_tanh:
            cube = self._node("Pow", x, np.float32(3))
            cubic = self._node("Add", x, self._node("Mul", cube, np.float32(0.044715)))
            odd = self._node("Tanh", self._node("Mul", cubic, np.float32(math.sqrt(2 / math.pi))))
        else:
            odd = self._node("Erf", self._node("Div", x, np.float32(math.sqrt(2))))
        return self._node("Mul", self._node("Mul", x, self._node("Add", odd, np.float32(1))), np.float32(0.5))

    def _conv(self, op: Conv, value: str, dense: bool) -> str:
        encoding = self._model.tensors[op.inputs[0]].encoding
        if op.centre:
            value = self._node("Sub", value, np.array(op.centre, np.float32).reshape(-1, 1, 1))
        # An int8 layer's weights hold its input's scales, so one of the two must be divided by them.
        weights = op.weights
        if op.inputs[0] in self._steps:
            value = self._steps[op.inputs[0]]
            value = value if dense else self._as_maps(op.inputs[0], value)
        elif not self._quantized:
            weights = weights / op.per_weight(encoding.scales)
        scales = np.ones(len(weights), np.float32) if op.weight_scales is None else op.weight_scales
        weights = weights.transpose(0, 3, 1, 2)
        weights = weights.reshape(len(weights), -1) if dense else weights
        whole = self._quantized and not op.is_float
        operands: list[str | Array] = (
            [self._node("Cast", weights, to=TensorProto.FLOAT), op.bias.astype(np.float32)]
            if whole
            else [(array.T * scales).T.astype(np.float32) for array in (weights, op.bias)]
        )
        if dense:
            value = value if op.inputs[0] in self._flat else self._node("Flatten", value)
            value = self._node("Gemm", value, *operands, transB=1)
        elif op.areas is not None:
            value = self._masked(op, op.areas, value, operands[0], operands[1])
        else:
            value = self._node("Conv", value, *operands, group=op.groups, **_window(op.window))
        return self._node("Mul", value, self._by_channel(op, scales)) if whole else value

    def _masked(self, op: Conv, areas: Array, value: str, weights: str | Array, bias: str | Array) -> str:
        """Each pair of maps is convolved apart and masked, and then an output's pairs are added."""
        outputs, rows, columns, inputs = areas.shape
        by_input = self._node("Transpose", weights, perm=[1, 0, 2, 3])
        kernels = self._node("Reshape", by_input, np.array([-1, 1, *op.window.size]))
        pairs = self._node("Conv", value, kernels, group=inputs, **_window(op.window))
        pairs = self._node("Reshape", pairs, np.array([-1, inputs, outputs, rows, columns]))
        masked = self._node("Mul", pairs, areas.transpose(3, 0, 1, 2).astype(np.float32))
        sums = self._node("ReduceSum", masked, np.array([1]), keepdims=0)
        return self._node("Add", sums, self._node("Reshape", bias, np.array([-1, 1, 1])))

    def _by_channel(self, op: Op, values: Array) -> Array:
        return values.astype(np.float32).reshape((-1,) if op.name in self._flat else (-1, 1, 1))

    def _as_maps(self, name: str, value: str) -> str:
        return self._node("Unsqueeze", value, np.array([2, 3])) if name in self._flat else value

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
