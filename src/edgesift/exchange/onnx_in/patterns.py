"""Pattern matching for GELU and layer normalisation, which older opsets spell out in several nodes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from onnx import NodeProto, helper

from edgesift.exchange.onnx_in.evaluation import attributes, run
from edgesift.exchange.onnx_in.network import Network, nodes_for
from edgesift.model import Array

Pattern: TypeAlias = tuple[Any, ...] | str | float
"""An op and its inputs' patterns; a name for any value, the same wherever it occurs; or a constant."""
Bindings: TypeAlias = dict[str, Any]


def _gelus(odd: Pattern) -> list[Pattern]:
    """x × (1 + odd) / 2, with the products in any order."""
    gate = "Add", odd, 1
    return [
        pattern
        for op, half in (("Mul", 0.5), ("Div", 2))
        for pattern in (
            (op, ("Mul", "x", gate), half),
            ("Mul", (op, "x", half), gate),
            ("Mul", "x", (op, gate, half)),
        )
    ]


_ERFS = ("Erf", ("Div", "x", math.sqrt(2))), ("Erf", ("Mul", "x", math.sqrt(0.5)))
_TANHS = [
    ("Tanh", ("Mul", ("Add", "x", ("Mul", cube, 0.044715)), math.sqrt(2 / math.pi)))
    for cube in (("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x")))
]
_GELUS = [
    (form, each) for form, odds in (("none", _ERFS), ("tanh", _TANHS)) for odd in odds for each in _gelus(odd)
]
_CENTRED = "Sub", "x", ("ReduceMean", "x")
_LAYER_NORMS = [
    ("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean", square), "epsilon")))
    for square in (("Pow", _CENTRED, 2), ("Mul", _CENTRED, _CENTRED))
]


def with_patterns_fused(network: Network) -> Network:
    """With a Gelu node, or a LayerNorm node that has `axes`, in place of each spelling."""
    matcher = _Matcher(network)
    return replace(network, nodes=nodes_for(network.logits, [matcher.fused(node) for node in network.nodes]))


class _Matcher:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._writers = {node.output[0]: node for node in network.nodes if not node.domain}

    def fused(self, node: NodeProto) -> NodeProto:
        name = node.output[0]
        for form, pattern in _GELUS:
            for found in self._matches(pattern, name, {}):
                return helper.make_node("Gelu", [found["x"]], [name], node.name, approximate=form)
        for pattern in _LAYER_NORMS:
            for found in self._matches(pattern, name, {}):
                inputs = found["x"], found["epsilon"]
                return helper.make_node("LayerNorm", inputs, [name], node.name, axes=found["axes"])
        return node

    def _matches(self, pattern: Pattern, name: str, found: Bindings) -> Iterator[Bindings]:
        """Each way in which the value of this name fits the pattern, given what is bound already."""
        if isinstance(pattern, str):
            if found.get(pattern, name) == name:
                yield found | {pattern: name}
        elif not isinstance(pattern, tuple):
            value = self._constant(name)
            # Wide enough for a constant that was rounded to float16.
            if value is not None and value.size == 1 and math.isclose(value.item(), pattern, rel_tol=1e-3):
                yield found
        elif (node := self._writers.get(name)) and node.op_type == pattern[0]:
            if node.op_type == "ReduceMean":
                axes = self._kept_axes(node)
                if axes and found.get("axes", axes) == axes:
                    yield from self._matches(pattern[1], node.input[0], found | {"axes": axes})
            elif len(pattern) == 2:
                yield from self._matches(pattern[1], node.input[0], found)
            else:
                a, b = node.input
                for first, second in ((a, b), (b, a)) if node.op_type in ("Add", "Mul") else ((a, b),):
                    for so_far in self._matches(pattern[1], first, found):
                        yield from self._matches(pattern[2], second, so_far)

    def _kept_axes(self, node: NodeProto) -> list[int]:
        """Those that a reduction runs over, if it keeps them."""
        settings = attributes(node)
        given = self._constant(node.input[1]) if len(node.input) > 1 else None
        axes: list[int] = settings.get("axes", []) if given is None else given.ravel().tolist()
        return axes if settings.get("keepdims", 1) else []

    def _constant(self, name: str) -> Array | None:
        while (node := self._writers.get(name)) and node.op_type in ("Identity", "Cast", "CastLike"):
            name = node.input[0]
        if node and node.op_type == "Constant":
            return run(self._network, node, [])[0]
        return self._network.weights.get(name)
