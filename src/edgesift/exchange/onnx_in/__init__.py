"""An ONNX classifier as a float Model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.checking import check_logits
from edgesift.exchange.onnx_in.feed import input_spec
from edgesift.exchange.onnx_in.network import read_network
from edgesift.exchange.onnx_in.translation import translate
from edgesift.model import Conv, Model, Op, Stage
from edgesift.model.folding import folded
from edgesift.model.tensor import require

__all__ = ["from_onnx"]


def from_onnx(
    path: str | os.PathLike[str],
    classes: Sequence[str],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    size: int | tuple[int, int] | None = None,
    fit: Literal["stretch", "crop"] = "stretch",
    bgr: bool = False,
) -> Model:
    """The network at `path`, which takes (pixel / 255 − mean) / std and scores `classes` in their order.

    `size`, a side or (height, width), is for a network that leaves its own free. One that takes uint8 pixels
    needs no mean or std. With `bgr`, the network takes blue first, and so do `mean` and `std`; the model
    still takes RGB. Raises ModelError unless the model gives the graph's own logits on a trial image.
    """
    path = Path(path)
    try:
        network = read_network(path)
        spec = input_spec(network, mean, std, size, fit, bgr)
        translation = translate(network, spec)
        count = translation.outputs
        require(
            max(count, 2) == len(classes),
            f"the network tells {max(count, 2)} classes apart, but {len(classes)} are named: "
            "list them all with --classes, in the order of its outputs",
        )
        ops, _ = folded(translation.ops, [translation.ops[-1].name])
        stage = Stage(tuple(_with_two_logits(ops) if count == 1 else ops))
        model = Model(spec.preprocessing, tuple(classes), (stage,))
        check_logits(model, network, spec, translation.constants)
    except ModelError as error:
        raise ModelError(f"cannot convert {path}: {error}") from None
    return replace(model, notes={"converted from": path.name.encode(errors="replace").decode()})


def _with_two_logits(ops: list[Op]) -> list[Op]:
    """One logit z becomes (−z/2, z/2), whose softmax gives the second class sigmoid(z)."""
    last, halves = ops[-1], np.array([-0.5, 0.5], np.float32)
    weights = halves.reshape(2, 1, 1, 1)
    if isinstance(last, Conv):
        return [*ops[:-1], replace(last, weights=last.weights * weights, bias=last.bias * halves)]
    return [*ops, Conv(name=f"{last.name}/both", inputs=(last.name,), weights=weights, bias=0 * halves)]
