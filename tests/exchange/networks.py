"""Small ONNX graphs, written node by node, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgesift.exchange.onnx_in import from_onnx
from edgesift.model.interpreter import interpret
from tests.exchange.runtimes import on_onnxruntime

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def names(count):
    return [f"class {index}" for index in range(count)]


class Net:
    """`net.Relu(x)` adds a node and returns the name of its output. Arrays become initialisers."""

    def __init__(self, shape=(1, 3, 9, 10), opset=17, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, np.dtype(dtype)
        self.nodes, self.weights = [], []
        self.random = np.random.default_rng(0)

    def __getattr__(self, kind):
        def add(*inputs, **attributes):
            name = f"{kind.lower()}{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, map(self._name, inputs), [name], name, **attributes))
            return name

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        value = np.asarray(value)
        value = value.astype(self.dtype) if value.dtype == np.float64 else value
        self.weights.append(numpy_helper.from_array(value, f"weights{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape):
        return self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def conv(self, x="x", inputs=3, outputs=4, size=3, **attributes):
        return self.Conv(x, self.normal(outputs, inputs, size, size), self.normal(outputs), **attributes)

    def batch_norm(self, x, channels=4, **attributes):
        return self.BatchNormalization(x, *self.random.uniform(0.5, 1.5, (4, channels)), **attributes)

    def head(self, x, channels=4, outputs=3):
        """Ends in a largest value, which a shift or a wrong border changes more than it does a mean."""
        pooled = self.GlobalMaxPool(self.conv(x, channels, 8, size=2))
        return self.Gemm(self.Flatten(pooled), self.normal(outputs, 8), self.normal(outputs), transB=1)

    def proto(self):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("x", kind, self.shape)],
            [helper.make_tensor_value_info(self.nodes[-1].output[0], kind, ["N", "K"])],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)

    def save(self, folder):
        onnx.save(self.proto(), folder / "net.onnx")
        return folder / "net.onnx"


def both_outputs(path, model, mean=MEAN, std=STD, channels_last=False, batch=1, dtype=np.float32):
    """The model's logits and ONNX Runtime's outputs, on an image that the importer has not tried."""
    pixels = np.random.default_rng(1).integers(0, 256, (batch, *model.preprocessing.shape), np.uint8)
    inputs = ((pixels / 255 - mean) / std).astype(dtype)
    return interpret(model, pixels)[0], on_onnxruntime(
        path, inputs if channels_last else inputs.transpose(0, 3, 1, 2)
    )


def imported(net, folder, mean=MEAN, std=STD, tolerance=1e-4, **options):
    """The model, once it has agreed with ONNX Runtime."""
    path = net.save(folder)
    model = from_onnx(path, names(3), mean, std)
    ours, theirs = both_outputs(path, model, mean, std, dtype=net.dtype, **options)
    np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())
    return model


def layers(model):
    return [model.describe(op) for op in model.ops]
