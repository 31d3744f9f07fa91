"""Runs the ONNX graph and the imported model on one image, so that a misreading cannot pass unseen."""

import numpy as np
from onnx import NodeProto

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.evaluation import attributes, run_on_image, widened
from edgesift.exchange.onnx_in.feed import InputSpec
from edgesift.exchange.onnx_in.network import Network, describe
from edgesift.model import Array, Model, Shape
from edgesift.model.interpreter import interpret
from edgesift.model.tensor import require

_SHARE_OF_LARGEST_LOGIT, _ROUNDING = 1e-3, 1e-4


def check_logits(model: Model, network: Network, spec: InputSpec, constants: dict[str, Array]) -> None:
    pixels = _trial_image(spec.preprocessing.shape)
    with np.errstate(all="ignore"):
        inputs = spec.reordered(pixels) * spec.gain + spec.offset
        expected = _graph_logits(network, spec.arranged(inputs), constants)
        logits = interpret(model, pixels[None])[0][0]
    require(np.isfinite(expected).all(), "its outputs on a trial image are not finite numbers")
    if (last := network.final_activation) and last.op_type != "Sigmoid":
        _check_softmax(last, network.opset, expected.shape)
    error = np.abs((np.diff(logits) if expected.size == 1 else logits) - expected.ravel()).max()
    require(
        error <= _SHARE_OF_LARGEST_LOGIT * np.abs(expected).max() + _ROUNDING,
        f"on a trial image the imported model's logits are {error:.3g} away from the graph's own",
    )


def _graph_logits(network: Network, image: Array, constants: dict[str, Array]) -> Array:
    values = {**constants, network.input.name: widened(image)}
    for node in network.nodes:
        if node.output[0] not in constants:
            try:
                outputs = run_on_image(network, node, [values.get(name) for name in node.input])
            except ModelError as error:
                raise ModelError(f"{describe(node)}: {error}") from None
            values.update(zip(node.output, map(widened, outputs), strict=False))
    return values[network.logits]


def _check_softmax(node: NodeProto, opset: int, shape: tuple[int, ...]) -> None:
    # Before opset 13 a softmax runs over its axis and all later ones.
    old = opset < 13
    axis = attributes(node).get("axis", 1 if old else -1)
    span = np.prod(shape[axis:] if old else shape[axis:][:1])
    require(span == np.prod(shape) > 1, f"{describe(node)}: it must run over two or more classes")


def _trial_image(shape: Shape) -> Array:
    """Patches of colour, slightly noisy. Pure noise drives a trained network far outside its usual range."""
    random = np.random.default_rng(0)
    rows, columns = (np.arange(length) * 4 // length for length in shape[:2])
    patches = random.integers(32, 224, (4, 4, shape[2]))[rows[:, None], columns]
    image: Array = (patches + random.integers(-16, 17, shape)).astype(np.uint8)
    return image
