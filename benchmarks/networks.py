"""Well-known networks with seeded random weights. Time does not depend on training."""

from edgesift.model import Add, MaxPool, Relu, Window
from tests.graphs import Graph

SAME = (1, 1, 1, 1)


def _pool(graph, source):
    return graph.op(MaxPool, source, window=Window((2, 2), (2, 2)))


def _plain(shape, convolutions, hidden, size=(3, 3), padding=(0, 0, 0, 0)):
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


NETWORKS = {
    "Arch-1": lambda: _plain((28, 28, 1), [], [256, 256, 256]),
    "LeNet-5": lambda: _plain((28, 28, 1), [20, "pool", 50, "pool"], [500], size=(5, 5)),
    "ResNet-8": lambda: resnet(1),
    "ResNet-20": lambda: resnet(3),
    "Arch-2": lambda: _plain((32, 32, 3), [64, 64, "pool", 128, 128, "pool", 256, 256], [512, 512]),
    "VGG-11": lambda: _plain(
        (32, 32, 3),
        [64, "pool", 128, "pool", 256, 256, "pool", 512, 512, "pool", 512, 512, "pool"],
        [],
        padding=SAME,
    ),
}
