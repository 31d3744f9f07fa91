"""Networks that the compiler was not tuned on, with random weights: timm's, and some of odd shapes."""

from functools import partial

import timm
import torch

from benchmarks.networks import SAME, plain
from edgesift.learn import lower
from edgesift.model import Add, Relu
from edgesift.preprocessing import Preprocessing
from tests.graphs import Graph


def from_timm(name, height, width):
    torch.manual_seed(0)
    network = (
        timm.create_model(name, num_classes=10, zero_init_last=False)
        if "res" in name or "reg" in name
        else timm.create_model(name, num_classes=10)
    )
    # Batch norms that have seen nothing would let the values die away.
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, height, width)], network)
    return lower(network.eval(), Preprocessing(height, width), list("0123456789"), (0.5,) * 3, (0.25,) * 3)


def strided(shape, widths, size=3):
    graph = Graph(shape)
    x = graph.normalised()
    for width in widths:
        x = graph.op(Relu, graph.conv(x, width, (size, size), (2, 2), (size // 2,) * 4))
        x = graph.op(Relu, graph.op(Add, graph.conv(x, width, padding=SAME), x))
    graph.dense(graph.global_average(x), 10)
    return graph.model()


UNTUNED = {
    "odd widths, 30×30": partial(
        plain, (30, 30, 3), [13, 27, "pool", 45, 45, "pool", 70], [50], padding=SAME
    ),
    "thin first layers, 96×96 grey": partial(
        plain, (96, 96, 1), [4, "pool", 6, "pool", 12, "pool", 24, "pool"], [32]
    ),
    "5×5 kernels, 40×120": partial(plain, (40, 120, 3), [12, "pool", 20, "pool", 36], [64], size=(5, 5)),
    "dense, 24×40": partial(plain, (24, 40, 3), [], [500, 150]),
    "strided residual, 54×96": partial(strided, (54, 96, 3), [10, 22, 44, 90]),
    "wide residual, 120×160": partial(strided, (120, 160, 3), [24, 56, 100, 200], 5),
    **{
        f"{name}, {height}×{width}": partial(from_timm, name, height, width)
        for name, height, width in (
            ("lcnet_050", 96, 128),
            ("mobilenetv2_050", 96, 96),
            ("mnasnet_small", 128, 128),
            ("tinynet_e", 106, 106),
            ("mobilenetv1_100", 96, 160),
            ("regnetx_002", 160, 160),
            ("efficientnet_lite0", 128, 192),
            ("resnet10t", 112, 112),
        )
    },
}
