"""Every target against the interpreter."""

import numpy as np
import pytest

from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import LIBRARY_TARGETS
from edgesift.model import Add, Affine, Conv, LayerNorm, MaxPool, Relu, Window
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from tests.compiler.emulation import engine_for, run
from tests.graphs import EXTENDED, Graph, random_float_model, random_int8_model, random_pixels

FLOAT_TOLERANCE = 1e-4
"""Of the largest logit."""

pytestmark = pytest.mark.parametrize("target", LIBRARY_TARGETS)


def assert_equal(model, target, monkeypatch, pixels=None):
    pixels = random_pixels(model) if pixels is None else pixels
    engine = engine_for(model, target, monkeypatch)
    for speed in ("auto", "fast", "medium", "slow") if len(model.stages) > 1 else ("slow",):
        for got, expected in zip(
            run(engine, model, pixels, speed), interpret(model, pixels, speed), strict=True
        ):
            np.testing.assert_array_equal(got, expected)


def exposing(graph, tensor):
    """An int8 model whose logits move if any value of `tensor` does."""
    graph.dense(tensor, 3)
    model = graph.model()
    model = quantize(model, random_pixels(model))
    weights = model.ops[-1].weights
    weights[weights == 0] = 1
    return model


@pytest.mark.parametrize("seed", [*range(36), *range(EXTENDED, EXTENDED + 5)])
def test_random_int8_graphs(target, seed, monkeypatch):
    weights = ("quantised", "quantised", "full range", "extremes")[seed % 4]
    assert_equal(random_int8_model(seed, weights), target, monkeypatch)


@pytest.mark.parametrize("seed", [*range(100, 112), EXTENDED + 5])
def test_random_float_graphs(target, seed, monkeypatch):
    model = random_float_model(seed)
    pixels = random_pixels(model)
    logits, _ = run(engine_for(model, target, monkeypatch), model, pixels, "slow")
    expected, _ = interpret(model, pixels, "slow")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=FLOAT_TOLERANCE * np.abs(expected).max())


@pytest.mark.parametrize("columns", range(1, 19))
def test_below_at_and_above_every_tile_edge(target, columns, monkeypatch):
    """No tile is over 16 pixels wide or 8 vectors deep."""
    lanes = LIBRARY_TARGETS[target].lanes
    channels = lanes * (1 + columns // 3) + columns % 3 - 1
    graph = Graph((1 + columns % 7, columns, 3), columns)
    x = graph.op(Relu, graph.conv(graph.normalised(), 3 + columns, (1, 1)))
    x = graph.conv(x, channels, padding=(1, 1, 1, 1))
    x = graph.conv(x, channels, padding=(1, 1, 1, 1), groups=channels)
    assert_equal(exposing(graph, x), target, monkeypatch)


@pytest.mark.parametrize("weight", [-128, 127])
@pytest.mark.parametrize("pooled", [False, True])
def test_the_largest_products_neither_saturate_nor_wrap(target, weight, pooled, monkeypatch):
    graph = Graph((13, 18, 1))
    x = graph.conv(graph.op(Affine, "image", gain=np.ones(1, "f4"), offset=np.zeros(1, "f4")), 112, (1, 1))
    graph.ops[-1].weights[:], graph.ops[-1].bias[:] = 1, 0
    x = graph.conv(x, 32, padding=(1, 1, 1, 1))
    graph.ops[-1].weights[:] = weight
    model = exposing(graph, graph.op(MaxPool, x, window=Window((2, 2), (2, 2))) if pooled else x)
    layer = [op for op in model.ops if isinstance(op, Conv)][1]
    layer.weight_scales[:] *= layer.weights.flat[0] / weight
    layer.weights[:] = weight
    # Just inside the range in which Winograd's scaled sums can be recovered.
    assert 0.95 * 2**25 < layer.accumulator_bound().max() < 2**25
    kind = Schedule(model, LIBRARY_TARGETS[target]).kernels[layer.name].kind
    assert (kind == "int8 Winograd") == (target in ("generic", "avx2"))
    pixels = random_pixels(model, 8)
    pixels[2:6] = np.where(pixels[2:6] > 127, 255, 0)
    assert_equal(model, target, monkeypatch, pixels)


@pytest.mark.parametrize(("channels", "shortcut"), [(19, False), (45, True)])
def test_layer_norm_adds_in_the_interpreters_order(target, channels, shortcut, monkeypatch):
    """Its floats are the logits, so no rounding hides a last bit. A shortcut makes its input uint8."""
    graph = Graph((1, 1, 3))
    x = graph.conv(graph.normalised(), channels, (1, 1))
    normalised = graph.op(LayerNorm, x, epsilon=1e-6)
    if shortcut:
        graph.op(Add, x, normalised)
    model = graph.model()
    assert_equal(quantize(model, random_pixels(model)), target, monkeypatch, random_pixels(model, 40))


def test_values_far_outside_the_output_range_saturate(target, monkeypatch):
    graph = Graph((4, 5, 3))
    model = exposing(graph, graph.conv(graph.normalised(), 9))
    model.ops[0].weight_scales[:] = 2.0**20
    assert_equal(model, target, monkeypatch)


def test_halves_round_to_even(target, monkeypatch):
    graph = Graph((16, 16, 1))
    model = exposing(graph, graph.conv(graph.normalised(), 9, (1, 1)))
    layer = model.ops[0]
    layer.weights[:], layer.bias[:], layer.weight_scales[:] = 1, 0, layer.encoding.scales / 2
    assert_equal(model, target, monkeypatch, np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1))
