"""Well-known networks with seeded random weights. Time does not depend on training."""

import numpy as np

from edgesift.model import Add, Affine, Conv, MaxPool, Relu, Window
from tests.graphs import Graph

SAME = (1, 1, 1, 1)


def _pool(graph, source):
    return graph.op(MaxPool, source, window=Window((2, 2), (2, 2)))


def plain(shape, convolutions, hidden, size=(3, 3), padding=(0, 0, 0, 0)):
    graph = Graph(shape)
    x = graph.normalised()
    for width in convolutions:
        x = (
            _pool(graph, x)
            if width == "pool"
            else graph.op(Relu, graph.conv(x, width, size, padding=padding))
        )
    for width in hidden:
        x = graph.op(Relu, graph.dense(x, width))
    graph.dense(x, 10)
    return graph.model()


def resnet(units):
    graph = Graph((32, 32, 3))
    x = graph.op(Relu, graph.conv(graph.normalised(), 16, padding=SAME))
    for width in (16, 32, 64):
        for _ in range(units):
            stride = (1, 1) if graph.shape(x)[2] == width else (2, 2)
            branch = graph.op(Relu, graph.conv(x, width, stride=stride, padding=SAME))
            shortcut = x if stride == (1, 1) else graph.conv(x, width, (1, 1), stride)
            x = graph.op(Relu, graph.op(Add, graph.conv(branch, width, padding=SAME), shortcut))
    graph.dense(graph.global_average(x), 10)
    return graph.model()


def binary(network, levels):
    """The same layers of a plain network, with binary weights and activations of one to three levels."""
    graph = Graph(network.preprocessing.shape)
    x = graph.normalised()
    for op in network.ops:
        if isinstance(op, Conv):
            if graph.ops[1:]:
                x = graph.binarize(x, ((1,), (43, 21), (32, 21, 11))[levels - 1])
            x = graph.binary_conv(x, len(op.weights), op.window.size, op.stride, op.padding)
            gain = np.full(len(op.weights), op.weights[0].size ** -0.5, np.float32)
            x = graph.op(Affine, x, gain=gain, offset=graph.normal(len(gain), scale=0.1))
        elif isinstance(op, MaxPool):
            x = graph.op(MaxPool, x, window=op.window)
    return graph.model()


def lenet_300_100():
    return plain((28, 28, 1), [], [300, 100])


def alexnet():
    graph = Graph((224, 224, 3))
    x = graph.normalised()
    layers = (64, 11, 4, True), (192, 5, 1, True), (384, 3, 1, False), (256, 3, 1, False), (256, 3, 1, True)
    for width, side, stride, pools in layers:
        x = graph.op(Relu, graph.conv(x, width, (side, side), (stride, stride), (min(2, side // 2),) * 4))
        x = graph.op(MaxPool, x, window=Window((3, 3), (2, 2))) if pools else x
    graph.dense(graph.op(Relu, graph.dense(graph.op(Relu, graph.dense(x, 4096)), 4096)), 1000)
    return graph.model()


NETWORKS = {
    "Arch-1": lambda: plain((28, 28, 1), [], [256, 256, 256]),
    "LeNet-5": lambda: plain((28, 28, 1), [20, "pool", 50, "pool"], [500], size=(5, 5)),
    "ResNet-8": lambda: resnet(1),
    "ResNet-20": lambda: resnet(3),
    "Arch-2": lambda: plain((32, 32, 3), [64, 64, "pool", 128, 128, "pool", 256, 256], [512, 512]),
    "VGG-11": lambda: plain(
        (32, 32, 3),
        [64, "pool", 128, "pool", 256, 256, "pool", 512, 512, "pool", 512, 512, "pool"],
        [],
        padding=SAME,
    ),
}
