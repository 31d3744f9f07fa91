"""Models with dense heads."""

from dataclasses import replace

import numpy as np

from edgesift.model import IMAGE, Affine, AveragePool, Blend, MaxPool, Relu, Resize, Threshold, Window
from edgesift.model.quantize import quantize
from edgesift.preprocessing import Preprocessing
from tests.graphs import Graph, random_pixels


def global_max(graph, scores):
    return graph.op(MaxPool, scores, window=Window(graph.shape(scores)[:2]))


def every_kind_of_head():
    """An int8 model whose third class is the background."""
    graph = Graph((8, 12, 3), seed=3)
    trunk = graph.op(Relu, graph.conv(graph.normalised(), 8, padding=(1, 1, 1, 1)))
    global_max(graph, graph.conv(trunk, 4, (1, 1)))
    graph.end_stage(stop=Threshold(0.6))
    # A pooled head, and then one that is blended with the first map.
    graph.dense(graph.global_average(trunk), 4)
    graph.end_stage()
    graph.op(Blend, graph.dense(trunk, 4), graph.stages[0].logits, weights=(0.5, 0.5))
    graph.end_stage()
    # Four cells, whose pooling could be fused into their convolution.
    global_max(graph, graph.conv(trunk, 4, (4, 6), (4, 6)))
    graph.end_stage()
    # A member on a mirrored copy, with a local average, and a map that is stored as uint8.
    small = graph.normalised(graph.op(Resize, IMAGE, size=(4, 6), mirror=True))
    strongest = global_max(graph, graph.op(AveragePool, graph.conv(small, 4, (1, 1)), window=Window((2, 2))))
    own = graph.op(AveragePool, strongest, window=Window((1, 1)))
    graph.op(Blend, own, graph.stages[0].logits, weights=(0.7, 0.3))
    model = graph.model()
    return replace(quantize(model, random_pixels(model, 16)), background=model.classes[2])


def colour_finder(settings=None, cell=4):
    """Scores each cell by its red, and by its green. "empty" wins where neither is bright."""
    settings = settings or Preprocessing(16, 32)
    graph = Graph(settings.shape)
    cells = graph.op(AveragePool, IMAGE, window=Window((cell, cell), (cell, cell)))
    gain, offset = np.float32([0.1, 0.1, 0]), np.float32([0, 0, 2])
    global_max(graph, graph.op(Affine, cells, gain=gain, offset=offset))
    return replace(graph.model(), preprocessing=settings, classes=("red", "green", "empty"))
