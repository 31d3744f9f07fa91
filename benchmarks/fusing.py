"""The most that fusing a depthwise layer with the pointwise one after it could save.

python -m benchmarks.fusing

The bytes between the two must still be rounded and stored, for the pointwise layer to broadcast them. Fusing
can only keep them in the first cache. So this times both layers on a whole map and on a thin strip.
"""

import edgesift
from benchmarks.speed import int8
from edgesift.model import Relu
from edgesift.runtime import time_layers
from tests.graphs import Graph, random_pixels

STRIP_BYTES = 10_000


def nanoseconds_a_pixel(rows, columns, channels, outputs):
    graph = Graph((rows + 2, columns, 3))
    x = graph.op(Relu, graph.conv(graph.normalised(), channels, (1, 1)))
    depthwise = graph.conv(x, channels, padding=(0, 1, 0, 1), groups=channels)
    pointwise = graph.conv(graph.op(Relu, depthwise), outputs, (1, 1))
    graph.dense(graph.global_average(pointwise), 2)
    model = int8(graph.model())
    classifier, pixels = edgesift.load(model), random_pixels(model)[2]
    runs = (time_layers(classifier, pixels) for _ in range(3))
    return 1000 * min(times[depthwise] + times[pointwise] for times in runs) / (rows * columns)


def main():
    print("| map | ns a pixel, whole | in a strip | most saved |")
    for side, channels, outputs in ((112, 32, 16), (56, 96, 24), (28, 144, 32)):
        rows = max(1, STRIP_BYTES // (side * channels))
        whole, strip = (nanoseconds_a_pixel(each, side, channels, outputs) for each in (side, rows))
        print(f"| {side}×{side}×{channels} | {whole:.1f} | {strip:.1f} | {1 - strip / whole:.0%} |")


if __name__ == "__main__":
    main()
