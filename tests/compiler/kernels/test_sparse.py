"""Sparse layers on every target against the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.compiler.kernels.sparse.by_channel import ByChannelPlanner
from edgesift.compiler.kernels.sparse.by_pixel_packing import ByPixelPlanner
from edgesift.compiler.passes.schedule import Schedule
from edgesift.compiler.targets import LIBRARY_TARGETS
from edgesift.model import Conv, MaxPool, Relu, Window
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from tests.compiler.emulation import engine_for, run
from tests.compiler.test_agreement import FLOAT_TOLERANCE, assert_equal, exposing
from tests.graphs import Graph, pruned, random_float_model, random_int8_model, random_pixels

pytestmark = pytest.mark.parametrize("target", LIBRARY_TARGETS)


def prefer(planner, monkeypatch):
    """Over the dense kernels, and then over the other sparse one."""
    for kind in (ByChannelPlanner, ByPixelPlanner):
        cycles = property(lambda _, cost=-(kind is planner): cost, lambda *_: None)
        monkeypatch.setattr(kind, "cycles", cycles, raising=False)


@pytest.mark.parametrize("seed", range(14))
def test_random_int8_graphs(target, seed, monkeypatch):
    prefer((ByChannelPlanner, ByPixelPlanner)[seed % 2], monkeypatch)
    weights = ("quantised", "full range", "extremes")[seed % 3]
    assert_equal(pruned(random_int8_model(seed, weights), seed), target, monkeypatch)


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_float_graphs(target, seed, monkeypatch):
    prefer((ByChannelPlanner, ByPixelPlanner)[seed % 2], monkeypatch)
    model = pruned(random_float_model(seed), seed)
    pixels = random_pixels(model)
    logits, _ = run(engine_for(model, target, monkeypatch), model, pixels, "slow")
    expected, _ = interpret(model, pixels, "slow")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=FLOAT_TOLERANCE * np.abs(expected).max())


@pytest.mark.parametrize("way", [ByChannelPlanner, ByPixelPlanner, "areas"])
@pytest.mark.parametrize("empty", [slice(3, 20), slice(None)], ids=["rows", "layer"])
def test_empty_rows_and_layers_give_their_bias(target, way, empty, monkeypatch):
    prefer(way, monkeypatch)
    graph = Graph((7, 21, 1))
    name = graph.conv(graph.normalised(), 35, padding=(1, 1, 1, 1))
    layer = graph.ops[-1]
    layer.weights[empty], layer.weights[:, 1:] = 0, 0
    if way == "areas":
        graph.ops[-1] = replace(layer, areas=graph.random.random((35, 7, 21, 1)) < 0.5)
        graph.ops[-1].areas[:, :4], graph.ops[-1].areas[-1] = False, False
    model = exposing(graph, graph.op(MaxPool, name, window=Window((2, 2), (2, 2))))
    label = Schedule(model, LIBRARY_TARGETS[target]).labels[name]
    assert label.startswith("sparse")
    assert label.endswith(("outputs" if way is ByChannelPlanner else "pixels", "list"))
    assert_equal(model, target, monkeypatch)


@pytest.mark.parametrize(("density", "sparse"), [(0.02, True), (0.5, False), (1, False)])
def test_the_cheaper_kernel_is_chosen_for_each_layer(target, density, sparse):
    graph = Graph((16, 16, 3))
    x = graph.op(Relu, graph.conv(graph.normalised(), 32))
    x = graph.op(Relu, graph.conv(x, 32, padding=(1, 1, 1, 1)))
    graph.dense(x, 64)
    layers = [op for op in graph.ops if isinstance(op, Conv)]
    for layer in layers[1:]:
        layer.weights[graph.random.random(layer.weights.shape) > density] = 0
    model = graph.model()
    labels = Schedule(quantize(model, random_pixels(model)), LIBRARY_TARGETS[target]).labels
    assert [labels[layer.name].startswith("sparse") for layer in layers[:2]] == [False, sparse]
    assert labels[layers[2].name].startswith("sparse") or not sparse


def test_neurons_that_read_the_same_inputs_come_together_and_no_answer_changes(target, monkeypatch):
    graph = Graph((4, 64, 1))
    x = graph.normalised()
    for outputs in (64, 40, 5):
        x = graph.op(Relu, graph.dense(x, outputs))
    first, *others = (op for op in graph.ops if isinstance(op, Conv))
    first.weights[np.arange(64)[:, None] % 4 != np.arange(4)] = 0
    for layer in others:
        layer.weights[graph.random.random(layer.weights.shape) > 0.3] = 0
    model = graph.model()
    model = quantize(model, random_pixels(model))
    rows = Schedule(model, LIBRARY_TARGETS[target]).model.ops[0].weights.any(axis=(2, 3)).argmax(axis=1)
    assert (np.ptp(rows.reshape(-1, 4), axis=1) == 0).all() == bool(LIBRARY_TARGETS[target].shuffle)
    assert_equal(model, target, monkeypatch)
