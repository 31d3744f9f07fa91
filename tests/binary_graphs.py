"""Seeded random binary models, with the batch norms, paddings and widths that are easy to get wrong."""

import numpy as np

from edgesift.model import Add, Affine, AveragePool, Concat, MaxPool, Relu, Threshold, Window
from edgesift.model.quantize import quantize
from tests.graphs import CHANNELS, Graph, geometry, random_pixels, random_window

LEVELS = ((1,), (1,), (1, 1), (43, 21), (3, 2, 1), (32, 21, 11), (64, 32, 31))


def normed(graph, source, spread=1.0):
    """A batch norm with negative and zero gains. Its numbers are exact in float32, and often make ties."""
    channels = graph.shape(source)[2]
    gain = graph.random.choice([-1, -0.5, 0, 0.5, 1, 1, 1, 1], channels) / 2 ** round(np.log2(spread))
    gain = np.abs(gain) if graph.random.random() < 0.3 else gain
    offset = graph.random.integers(-2, 3, channels) / 8
    return graph.op(Affine, source, gain=gain.astype(np.float32), offset=offset.astype(np.float32))


def signs_times_signs(graph, source, outputs, *window, **settings):
    """Returns the sums, and about how large they are."""
    sums = graph.binary_conv(graph.binarize(source, graph.pick(LEVELS)), outputs, *window, **settings)
    return sums, graph.ops[-1].weights[0].size ** 0.5


def random_binary_layer(graph, source, with_int8):
    rows, columns, channels = shape = graph.shape(source)
    outputs, same = graph.pick(CHANNELS), {"padding": (1, 1, 1, 1)}
    pair = Window(*[(min(rows, 2), min(columns, 2))] * 2)
    pool = graph.pick((pair, pair, random_window(graph, shape, 3)))
    kinds = ["conv", "conv", "pool first", "pool last", "relu", "shortcut", "shared", "grouped"]
    match graph.pick(kinds + ["int8", "bytes"] * with_int8):
        case "conv":
            return normed(
                graph, *signs_times_signs(graph, source, outputs, *geometry(random_window(graph, shape)))
            )
        case "pool first":
            sums, spread = signs_times_signs(graph, source, outputs, **same)
            return normed(graph, graph.op(MaxPool, sums, window=pool), spread)
        case "pool last":
            return graph.op(
                MaxPool, normed(graph, *signs_times_signs(graph, source, outputs, **same)), window=pool
            )
        case "relu":
            values = normed(graph, *signs_times_signs(graph, source, outputs, (1, 1)))
            return normed(graph, graph.op(Relu, values, ceiling=graph.pick((None, 0.5))))
        case "shortcut":
            branch = normed(graph, *signs_times_signs(graph, source, channels, **same))
            return graph.op(graph.pick((Add, Concat)), branch, source)
        case "shared":
            signs = graph.binarize(source, graph.pick(LEVELS))
            other = graph.op(MaxPool, signs, window=Window((1, 1))) if graph.pick((True, False)) else signs
            branches = graph.binary_conv(signs, outputs, **same), graph.binary_conv(other, outputs, (1, 1))
            return normed(graph, graph.op(Add, *branches), 3 * channels**0.5)
        case "grouped":
            return normed(graph, *signs_times_signs(graph, source, channels, groups=channels, **same))
        case "int8":
            signs = graph.binarize(source, graph.pick(LEVELS))
            return graph.op(Relu, graph.conv(signs, outputs, **same))
        case "bytes":
            smooth = graph.op(AveragePool, graph.conv(source, 5, (1, 1)), window=Window((1, 1)))
            return normed(graph, graph.binary_conv(smooth, outputs, **same), 8)


def random_float_binary_model(seed, with_int8=True):
    """Without int8 layers, every value in it is exact in float32."""
    random = np.random.default_rng(seed)
    graph = Graph(
        (int(random.integers(1, 12)), int(random.integers(1, 16)), int(random.choice([1, 3]))), seed
    )
    first = graph.binary_conv(graph.normalised(), graph.pick(CHANNELS), padding=(1, 1, 1, 1))
    trunk = normed(graph, first, 4)
    for left in reversed(range(graph.pick((1, 1, 2)))):
        for _ in range(graph.pick((1, 2, 3))):
            trunk = random_binary_layer(graph, trunk, with_int8)
        sums, spread = signs_times_signs(graph, trunk, 9, graph.shape(trunk)[:2])
        gain = np.full(9, 2.0 ** -round(np.log2(spread)), np.float32)
        graph.op(Affine, sums, gain=gain, offset=np.zeros_like(gain))
        if left:
            graph.end_stage(stop=Threshold(0.3))
    return graph.model()


def random_binary_model(seed):
    model = random_float_binary_model(seed)
    return quantize(model, random_pixels(model, 8, seed + 1))
