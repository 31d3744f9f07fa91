"""Reads an ONNX file into the nodes that its logits depend on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import NodeProto, TensorProto, external_data_helper, inliner, numpy_helper

from edgesift.errors import ModelError
from edgesift.model import Array
from edgesift.model.tensor import require

OLDEST_OPSET = 11
MAX_BYTES = 2**31
_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "MatMulNBits", "Round")
_FINAL_ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
_KEEP_ORDER = ("Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True, eq=False)
class Network:
    nodes: list[NodeProto]
    """In running order, up to the logits."""
    final_activation: NodeProto | None
    """The final Softmax, LogSoftmax or Sigmoid, which the model leaves out."""
    weights: dict[str, Array]
    input: onnx.ValueInfoProto
    logits: str
    opset: int

    @property
    def dimensions(self) -> list[int | None]:
        """The input's, with None for a free one."""
        return [max(axis.dim_value, 0) or None for axis in self.input.type.tensor_type.shape.dim]


def read_network(path: Path) -> Network:
    model = _load(path)
    graph = model.graph
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
    newest = onnx.defs.onnx_opset_version()
    require(opset >= OLDEST_OPSET, f"its opset is {opset}: export it again with {OLDEST_OPSET} or later")
    require(opset <= newest, f"its opset is {opset}, but the onnx package knows only {newest}: upgrade that")
    for node in graph.node:
        require(
            not any(word in node.op_type for word in _QUANTISED),
            f"it is quantised already ({describe(node)}): convert the float network that it came from",
        )
    with _as_model_error():
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    for kind, values in (("input", inputs), ("output", graph.output)):
        names = [each.name for each in values]
        require(len(names) == 1, f"a classifier has one {kind}, but this has {len(names)}: {names[:8]}")
    final_activation = _final_activation(graph)
    logits = final_activation.input[0] if final_activation else graph.output[0].name
    return Network(nodes_for(logits, list(graph.node)), final_activation, weights, inputs[0], logits, opset)


def describe(node: NodeProto) -> str:
    kind = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{kind} node {node.name or next(iter(node.output), '')!r}"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def weight_files(path: Path) -> set[Path]:
    """The files beside a graph that hold its weights."""
    with suppress(ModelError):  # `read_network` says what is wrong with it.
        return {_weight_file(path, tensor) for tensor in _external_tensors(_parse(path))}
    return set()


def _load(path: Path) -> onnx.ModelProto:
    model = _parse(path)
    with _as_model_error("the file with its weights, which belongs beside it, cannot be read"):
        for tensor in _external_tensors(model):
            file = _weight_file(path, tensor)
            _location(tensor).value = file.name
            external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
            tensor.data_location = TensorProto.DEFAULT  # Older versions of onnx leave this to the caller.
    with _as_model_error():
        onnx.checker.check_model(model)
        return inliner.inline_local_functions(model) if model.functions else model


def _parse(path: Path) -> onnx.ModelProto:
    try:
        require(path.is_file() or not path.exists(), "it is a folder or a device, not a file")
        require(path.stat().st_size < MAX_BYTES, "it is over 2 GiB, which no ONNX file can be")
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ModelError(str(error.strerror)) from None
    except DecodeError:
        raise ModelError("it is not an ONNX file, or it is damaged or cut short") from None
    require(model.graph.node, "it is not an ONNX file, or it holds no network")
    return model


def _external_tensors(model: onnx.ModelProto) -> list[TensorProto]:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    tensors = [*model.graph.initializer, *(each.t for node in nodes for each in node.attribute)]
    return list(filter(external_data_helper.uses_external_data, tensors))


def _location(tensor: TensorProto) -> onnx.StringStringEntryProto:
    entries: list[onnx.StringStringEntryProto] = [e for e in tensor.external_data if e.key == "location"]
    require(len(entries) == 1, f"it does not say which file holds {tensor.name!r}")
    return entries[0]


def _weight_file(graph: Path, tensor: TensorProto) -> Path:
    """With links followed, as onnx will not. A Hugging Face cache links both files into one folder."""
    name, folders = _location(tensor).value, (graph.parent.resolve(), graph.resolve().parent)
    with _as_model_error("the name of the file with its weights is not valid"):
        files = [(folder / name).resolve() for folder in folders]
        file = next(filter(Path.exists, files), files[0])
    require(any(map(file.is_relative_to, folders)), f"{name!r} leads out of the graph's folder")
    return file


@contextmanager
def _as_model_error(cause: str = "it is not valid ONNX") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnx and protobuf share no root for their complaints.
        raise ModelError(f"{cause}: {first_line(error)}") from None


def _final_activation(graph: onnx.GraphProto) -> NodeProto | None:
    name = graph.output[0].name
    nodes: list[NodeProto] = list(graph.node)
    for node in reversed(nodes):
        if name in node.output:
            if node.domain or node.op_type not in _KEEP_ORDER + _FINAL_ACTIVATIONS:
                break
            if node.op_type in _FINAL_ACTIVATIONS:
                return node
            name = node.input[0]
    return None


def nodes_for(name: str, every: list[NodeProto]) -> list[NodeProto]:
    """Those that a value depends on, in running order."""
    needed, nodes = {name}, []
    for node in reversed(every):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]
