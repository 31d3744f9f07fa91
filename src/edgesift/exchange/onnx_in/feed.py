"""How an image's pixels become the network's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from onnx import TensorProto

from edgesift.errors import ModelError
from edgesift.exchange.onnx_in.evaluation import FLOAT_TYPES, attributes
from edgesift.exchange.onnx_in.network import Network
from edgesift.model import Array
from edgesift.model.tensor import require
from edgesift.preprocessing import Preprocessing


@dataclass(frozen=True, eq=False)
class InputSpec:
    """The input is pixel × gain + offset for each channel, with its axes in the order of `layout`."""

    preprocessing: Preprocessing
    layout: str
    gain: Array
    offset: Array
    """Like `gain`, in the network's own order of channels."""
    bgr: bool

    def reordered(self, image: Array) -> Array:
        """(H, W, C) in RGB order, in the network's."""
        return image[..., ::-1] if self.bgr else image

    def arranged(self, values: Array) -> Array:
        """Values that broadcast to (H, W, C), as a batch of one."""
        batch = np.broadcast_to(values, self.preprocessing.shape)[None]
        if self.layout == "NCHW":
            return batch.transpose(0, 3, 1, 2)
        return batch if self.layout == "NHWC" else batch[..., 0]


def input_spec(
    network: Network,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    size: int | tuple[int, int] | None,
    fit: Literal["stretch", "crop"],
    bgr: bool,
) -> InputSpec:
    layout = _layout(network)
    lengths = dict(zip(layout, network.dimensions, strict=True))
    channels: Literal[1, 3] = 3 if lengths.get("C") == 3 else 1
    height, width = (size, size) if isinstance(size, int) else size or (lengths["H"], lengths["W"])
    if height is None or width is None:
        raise ModelError("its input's height or width is free: give the size it was trained at with --size")
    require(
        lengths["H"] in (None, height) and lengths["W"] in (None, width),
        f"its input is fixed at {lengths['W'] or 'any'}×{lengths['H'] or 'any'} px, not {width}×{height}",
    )
    gain, offset = _normalisation(network.input.type.tensor_type.elem_type, mean, std, channels)
    return InputSpec(Preprocessing(height, width, channels, fit), layout, gain, offset, bgr)


def _layout(network: Network) -> str:
    dimensions = network.dimensions
    if len(dimensions) == 3 and dimensions[0] != 3 and dimensions[2] != 3:
        return "NHW"
    first, last = (len(dimensions) == 4 and dimensions[axis] in (1, 3) for axis in (1, 3))
    require(
        first or last,
        f"its input must be images of 1 or 3 channels, (N, C, H, W) or (N, H, W, C), not {tuple(dimensions)}",
    )
    if first and last:
        last = any(attributes(node).get("perm") == [0, 3, 1, 2] for node in network.nodes)
    return "NHWC" if last else "NCHW"


def _normalisation(
    kind: int, mean: Sequence[float] | None, std: Sequence[float] | None, channels: int
) -> tuple[Array, Array]:
    means, stds = _per_channel("mean", mean, 0, channels), _per_channel("std", std, 1, channels)
    if kind == TensorProto.UINT8:
        require(
            not means.any() and (np.allclose(stds, 1) or np.allclose(stds, 1 / 255, rtol=0.01)),
            "it takes uint8 pixels and normalises them itself: leave out --mean and --std",
        )
        return np.ones(channels), np.zeros(channels)
    require(kind in FLOAT_TYPES, "its input must be floats or uint8 pixels")
    require(
        mean is not None and std is not None,
        "give the --mean and --std that it was trained with, on the 0 to 1 scale: "
        "0 and 1 if it takes 0 to 1, or 0 and 1/255 if it takes 0 to 255",
    )
    require(
        ((means >= 0) & (means <= 1) & (stds >= 1e-6) & (stds <= 1)).all(),
        f"the mean and std are on the 0 to 1 scale and no std is 0, "
        f"unlike {means.tolist()} and {stds.tolist()}",
    )
    return 1 / (255 * stds), -means / stds


def _per_channel(what: str, given: Sequence[float] | None, default: float, channels: int) -> Array:
    values = np.array([default] if given is None else given, np.float64)
    values = values[:1] if len(set(values)) == 1 else values
    require(
        len(values) in (1, channels),
        f"the {what} needs one number for each channel, of which the input has {channels}, not {len(values)}",
    )
    return np.broadcast_to(values, channels)
