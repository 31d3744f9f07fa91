"""What the hardware cannot build is refused by name."""

import numpy as np
import pytest

from edgesift.errors import EdgesiftError
from edgesift.fpga import plan_accelerator
from edgesift.model import Add, Affine, AveragePool, Encoding, Relu, Resize, Window
from tests.fpga.chains import Chain
from tests.graphs import Graph


def start():
    return Chain((6, 6, 3)).layer(4, (3, 3))


def shortcut():
    chain = start()
    sums = chain.last
    chain.signs().layer(4, (1, 1))
    chain.last = chain.op(Add, chain.last, sums)
    return chain.signs().head(2)


def floats():
    graph = Graph((6, 6, 3))
    graph.dense(graph.normalised(), 2)
    return graph


def far_apart():
    return start().signs().layer(2).then(Affine, gain=np.float32([1e-30, 1e20]), offset=np.float32([0, 1]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (shortcut, r"'add4' \(add\) in Verilog: it joins two paths"),
        (floats, "'affine1' .* the first op must be a binary layer"),
        (lambda: Chain((6, 6, 3)).then(Resize, size=(3, 3)).layer(2), "'resize1'"),
        (
            lambda: start().signs().layer(2, weights=np.full((2, 4, 4, 4), 3, np.int8)),
            "'conv3' .* single bits",
        ),
        (
            lambda: start().signs().layer(2, weights=np.ones((2, 4, 4, 2), np.int8), groups=2),
            "'conv3' .* every",
        ),
        (lambda: start().then(Relu, encoding=Encoding("uint8")).head(2), "'conv3' .* nor binarized"),
        (
            lambda: start().then(AveragePool, window=Window((2, 2))).signs().head(2),
            "'averagepool2' .* no unit",
        ),
        (lambda: start().signs().layer(2, (1, 1)).pool((4, 4)), "'maxpool4' .* only gains and offsets"),
        (lambda: Chain((1, 1, 1)).layer(8193), "'conv1' .* over 8,192 channels"),
        (far_apart, "'affine4' .* too far apart"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(EdgesiftError, match=f"^cannot build layer {message}"):
        plan_accelerator(make().model())
