"""ONNX Runtime and OpenVINO as baselines on the same network: one thread, each quantised its own way."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from edgesift.exchange.onnx_out import to_onnx
from edgesift.model import IMAGE, Array, Conv, Model
from edgesift.model.ops.binarize import without_signs
from edgesift.runtime.profiling.benchmark import Workload

# All three report usage to their makers unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

import nncf
import onnx
import onnxruntime
import openvino
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

Peer = Callable[[Array], Array]
"""Takes one input or one batch, and gives logits that the next call overwrites."""


def baseline_workloads(model: Model, pixels: Array, batch: int = 1) -> dict[str, Workload]:
    """The model's last exit in each peer, on uint8 images (N, H, W, C) that make whole batches.

    They get the image normalised and channels first, as they like it, and are not charged for that. Binary
    layers and partial areas, which they lack, become ordinary layers of the same shapes.
    """
    network, inputs = for_baselines(model, pixels, batch)
    return {name: (peer, list(inputs)) for name, peer in peers(network, inputs).items()}


def for_baselines(model: Model, pixels: Array, batch: int) -> tuple[onnx.ModelProto, Array]:
    """The float network after its normalisation, and the images as its batches."""
    model = model.rewritten(
        lambda op: [replace(op, areas=None) if isinstance(op, Conv) else without_signs(op)]
    )
    network = onnx.shape_inference.infer_shapes(
        to_onnx(model, len(model.stages) - 1, quantized=False, batch=batch)
    )
    nodes = network.graph.node
    start = next((node.input[0] for node in nodes if node.op_type in ("Conv", "Gemm")), "pixels")
    if sum(IMAGE in op.inputs for op in model.ops_for([len(model.stages) - 1])) > 1:
        # The members of a cascade each normalise the image in their own way.
        start = next(node.output[0] for node in nodes if node.op_type == "Cast")
    extractor = onnx.utils.Extractor(network)
    prepare: Any = ReferenceEvaluator(extractor.extract_model(["pixels"], [start]))
    inputs = np.ascontiguousarray(
        [prepare.run(None, {"pixels": images})[0] for images in np.split(pixels, len(pixels) // batch)]
    )
    return extractor.extract_model([start], ["logits"]), inputs


def peers(network: onnx.ModelProto, inputs: Array) -> dict[str, Peer]:
    """Each runtime at each precision, for a float network of a fixed batch. `inputs` give int8's ranges."""
    shape = [-1, *(axis.dim_value for axis in network.graph.input[0].type.tensor_type.shape.dim[1:])]
    content, batches = network.SerializeToString(), [value.reshape(shape) for value in inputs]
    core = openvino.Core()
    with contextlib.redirect_stdout(sys.stderr):
        return {
            "onnxruntime-float": _onnxruntime(content, batches[0]),
            "onnxruntime-int8": _onnxruntime(quantize_for_onnxruntime(network, batches), batches[0]),
            "openvino-float": _openvino(core, core.read_model(content)),
            "openvino-int8": _openvino(core, quantize_for_openvino(core.read_model(content), batches)),
        }


def _onnxruntime(content: bytes, example: Array) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    source, result = session.get_inputs()[0].name, session.get_outputs()[0].name
    buffer = example.copy()
    logits: Array = session.run(None, {source: buffer})[0]
    # Bound buffers are its quickest way in and out.
    binding = session.io_binding()
    binding.bind_cpu_input(source, buffer)
    binding.bind_output(result, "cpu", 0, logits.dtype, logits.shape, logits.ctypes.data)

    def run(value: Array) -> Array:
        buffer[:] = value
        session.run_with_iobinding(binding)
        return logits

    return run


def quantize_for_onnxruntime(network: onnx.ModelProto, batches: list[Array]) -> bytes:
    feeds = ({network.graph.input[0].name: batch} for batch in batches)
    with tempfile.TemporaryDirectory() as folder:
        original, prepared, quantized = (Path(folder, f"{step}.onnx") for step in range(3))
        onnx.save(network, original)
        quantization.quant_pre_process(original, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            quantized,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return quantized.read_bytes()


def quantize_for_openvino(network: openvino.Model, batches: list[Array]) -> openvino.Model:
    nncf.set_log_level(logging.ERROR)
    return nncf.quantize(network, nncf.Dataset(batches), subset_size=len(batches))


def _openvino(core: openvino.Core, network: openvino.Model) -> Peer:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    buffer = request.get_input_tensor().data
    logits: Array = request.get_output_tensor().data

    def run(value: Array) -> Array:
        buffer[:] = value
        # The bare binding: the public wrapper spends microseconds on sorting out its arguments and results.
        openvino._pyopenvino.InferRequest.infer(request, {}, True, False)
        return logits

    return run
