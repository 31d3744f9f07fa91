"""Walks the nodes: constants are computed, and every other node goes to its rule."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import numpy as np
from onnx import AttributeProto, NodeProto

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in import arithmetic, layers, movement
from edgesift.exchange.onnx_in.evaluation import attributes, run, run_on_image, widened
from edgesift.exchange.onnx_in.feed import InputSpec
from edgesift.exchange.onnx_in.network import Network, describe, first_line
from edgesift.exchange.onnx_in.patterns import with_patterns_fused
from edgesift.exchange.onnx_in.values import Builder, View, cells_of
from edgesift.model import IMAGE, Array, AveragePool, MaxPool, Op
from edgesift.model.model import needed_for
from edgesift.model.tensor import require

RULES: dict[str, Callable[..., View]] = {
    "Conv": layers.conv,
    "Gemm": layers.gemm,
    "MatMul": layers.matmul,
    "MaxPool": partial(layers.pool, MaxPool),
    "AveragePool": partial(layers.pool, AveragePool),
    "GlobalMaxPool": partial(layers.global_pool, MaxPool),
    "GlobalAveragePool": partial(layers.global_pool, AveragePool),
    "ReduceMax": partial(layers.reduce, MaxPool),
    "ReduceMean": partial(layers.reduce, AveragePool),
    "Add": arithmetic.add,
    "Sub": arithmetic.subtract,
    "Mul": arithmetic.multiply,
    "Div": arithmetic.divide,
    "BatchNormalization": arithmetic.batch_norm,
    "LayerNormalization": layers.layer_normalization,
    "LayerNorm": layers.layer_norm,
    "Gelu": arithmetic.gelu,
    "LeakyRelu": arithmetic.leaky_relu,
    "Relu": arithmetic.relu,
    "Clip": arithmetic.clip,
    "Sigmoid": partial(arithmetic.activation, "sigmoid"),
    "HardSigmoid": arithmetic.hard_sigmoid,
    "HardSwish": partial(arithmetic.activation, "hard_swish"),
    "Swish": arithmetic.swish,
    "Concat": movement.concat,
    "Resize": movement.resize,
    "Pad": movement.pad,
    "Identity": movement.identity,
    "Cast": movement.cast,
    "Dropout": movement.dropout,
}
_NEVER_CONSTANT = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True, eq=False)
class Translation:
    ops: list[Op]
    """The last gives the logits."""
    outputs: int
    constants: dict[str, Array]
    """The ONNX values that do not depend on the pixels."""


def translate(network: Network, spec: InputSpec) -> Translation:
    graph = Builder(spec.preprocessing.shape)
    image = spec.reordered(cells_of(spec.preprocessing.shape))
    cells, gain, offset = map(spec.arranged, (image, spec.gain, spec.offset))
    values: dict[str, Any] = {name: widened(array) for name, array in network.weights.items()}
    values[network.input.name] = View(IMAGE, cells, gain, offset)
    for node in with_patterns_fused(network).nodes:
        graph.label = str(node.name or node.output[0])
        try:
            for name in filter(None, node.input):
                require(name in values, f"it reads {name!r}, but only that node's first output is supported")
            with np.errstate(all="ignore"):
                outputs = _outputs(
                    network, graph, node, [values[name] if name else None for name in node.input]
                )
        except ModelError as error:
            raise ModelError(f"{describe(node)}: {error}") from None
        except (ValueError, IndexError, TypeError, ZeroDivisionError, MemoryError) as error:
            raise ModelError(
                f"{describe(node)}: its inputs and settings do not fit: {first_line(error)}"
            ) from None
        values.update(zip(node.output, outputs, strict=False))
    require(isinstance(values.get(network.logits), View), "its output is not made from the image's values")
    logits = graph.materialised(values[network.logits])
    require(
        graph.shapes[logits.tensor][:2] == (1, 1),
        f"its output must be one score for each class, not maps of {logits.cells.shape}",
    )
    constants = {name: value for name, value in values.items() if not isinstance(value, View)}
    return Translation(needed_for(list(graph.ops.values()), [logits.tensor]), logits.cells.size, constants)


def _outputs(network: Network, graph: Builder, node: NodeProto, inputs: list[Any]) -> list[Any]:
    kind, views = node.op_type, [isinstance(each, View) for each in inputs]
    has_body = any(each.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for each in node.attribute)
    require(not (node.domain or has_body or kind.startswith(_NEVER_CONSTANT)), "this op is not supported")
    if not any(views):
        return [widened(each) for each in run(network, node, inputs)]
    if kind in ("Shape", "Size"):
        return run(network, node, [inputs[0].cells])
    if kind == "CastLike" and not views[0]:
        return [inputs[0].astype(np.float32)]
    if kind in movement.REARRANGEMENTS:
        require(not any(views[1:]), "only its first input may depend on the image")
        return movement.rearranged(inputs[0], lambda array: run_on_image(network, node, [array, *inputs[1:]]))
    require(kind in RULES, "this op is not supported")
    return [_apply(RULES[kind], graph, inputs, attributes(node))]


def _apply(rule: Callable[..., View], graph: Builder, inputs: list[Any], settings: dict[str, Any]) -> View:
    """A rule's signature says which attributes it knows, and which inputs may come from the image."""
    parameters = list(inspect.signature(rule).parameters.values())[1:]
    known = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    for name in settings:
        require(name in known, f"its attribute {name!r} is not supported")
    accepted = [
        get_args(each.annotation) or (each.annotation,) for each in parameters if each.name not in known
    ]
    for index, value in enumerate(inputs):
        types = accepted[min(index, len(accepted) - 1)]
        if isinstance(value, View):
            require(View in types, f"its input {index} must be a constant")
        else:
            require(types != (View,), f"its input {index} must come from the image")
    return rule(graph, *inputs, **settings)
