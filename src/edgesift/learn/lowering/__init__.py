"""From a PyTorch module to a float Model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

from edgesift.learn.lowering.tracing import trace
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.residual_sign import ResidualSign
from edgesift.model import IMAGE, Affine, Array, Model, Stage
from edgesift.model.folding import folded
from edgesift.model.interpreter import run_ops
from edgesift.model.model import split_into_stages
from edgesift.model.ops.binarize import without_signs
from edgesift.model.tensor import require
from edgesift.preprocessing import Preprocessing

__all__ = ["lower"]


def lower(
    module: nn.Module,
    preprocessing: Preprocessing,
    classes: Sequence[str],
    mean: Sequence[float],
    std: Sequence[float],
) -> Model:
    """The model that a module computes in evaluation mode, on (pixels / 255 − mean) / std in NCHW order.

    A module that returns several logits gives a stage for each. The module itself is left as it was.
    """
    require(
        len(mean) == len(std) == preprocessing.channels and min(std) > 0,
        f"mean and std need {preprocessing.channels} values each, with std above 0, not {mean} and {std}",
    )
    normalise = Affine(
        name="normalise",
        inputs=(IMAGE,),
        gain=(1 / (255 * np.array(std))).astype(np.float32),
        offset=(-np.array(mean) / std).astype(np.float32),
    )
    pixels = np.random.default_rng(0).integers(256, size=(2, *preprocessing.shape), dtype=np.uint8)
    example = torch.from_numpy(pixels * normalise.gain + normalise.offset).permute(0, 3, 1, 2).contiguous()
    example = example.to(next(module.parameters(), example).device)
    with evaluating(module):
        ops, logits = folded(*trace(module, example.clone(), normalise))
        with _signs_left_out(module):
            expected = module(example)
    model = Model(preprocessing, tuple(classes), tuple(map(Stage, split_into_stages(ops, logits))))
    _check_agreement(model, pixels, [expected] if isinstance(expected, torch.Tensor) else expected)
    return model


@contextmanager
def _signs_left_out(module: nn.Module) -> Iterator[None]:
    """One sign that float rounding flips would flip more in each later layer, and look like a fault."""
    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, ResidualSign):
                hooks.enter_context(layer.register_forward_hook(lambda _, inputs, __: inputs[0].clamp(0, 1)))
        yield


def _check_agreement(model: Model, pixels: Array, outputs: Sequence[torch.Tensor]) -> None:
    """Tracing silently misses some things, such as a hook on a batch norm or `+=` on a shared tensor."""
    values = run_ops(model, pixels, map(without_signs, model.ops))
    for index, (stage, output) in enumerate(zip(model.stages, outputs, strict=True)):
        expected = output.flatten(1).cpu().numpy()
        # Wide enough for a GPU, whose convolutions round to 10 bits.
        require(
            np.abs(values[stage.logits][:, 0, 0] - expected).max() <= 0.02 * np.abs(expected).max() + 1e-4,
            f"output {index} differs from its traced graph: the module does what torch.fx cannot see",
        )
