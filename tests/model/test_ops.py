"""The interpreter against PyTorch, and against sums worked by hand."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from edgesift.errors import ModelError
from edgesift.model import (
    IMAGE,
    Activation,
    Add,
    Affine,
    AveragePool,
    Concat,
    Conv,
    Encoding,
    LayerNorm,
    LeakyRelu,
    MaxPool,
    Model,
    Multiply,
    Relu,
    Stage,
    Threshold,
    Upsample,
    Window,
    costs,
    exit_for,
)
from edgesift.model.interpreter import interpret, run_ops
from edgesift.preprocessing import Preprocessing
from tests.graphs import Graph, random_pixels, with_exits


def compute(build, shape=(9, 8, 3)):
    """The op that `build` adds, then its float input and its output as PyTorch tensors."""
    graph = Graph(shape)
    source = graph.conv(graph.normalised(), 6, (1, 1))
    name = build(graph, source)
    op = graph.ops[-1]
    graph.dense(name, 2)
    model = graph.model()
    values = run_ops(model, random_pixels(model), model.ops)
    return op, *(torch.from_numpy(values[key].copy()).permute(0, 3, 1, 2) for key in (source, name))


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_convolution(groups):
    op, x, y = compute(lambda graph, x: graph.conv(x, 12, (3, 2), (2, 1), (2, 1, 0, 1), groups))
    weights = torch.from_numpy(op.weights).permute(0, 3, 1, 2)
    expected = functional.conv2d(
        functional.pad(x, (1, 1, 2, 0)), weights, torch.from_numpy(op.bias), (2, 1), groups=groups
    )
    torch.testing.assert_close(y, expected)


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 4, 1)])
def test_pooling(ceil, size, stride, pad):
    window = Window((size, size), (stride, stride), (pad,) * 4, ceil)
    _, x, y = compute(lambda graph, x: graph.op(MaxPool, x, window=window))
    torch.testing.assert_close(y, functional.max_pool2d(x, size, stride, pad, ceil_mode=ceil))
    for counted in (False, True):
        _, x, y = compute(
            lambda graph, x, counted=counted: graph.op(AveragePool, x, window=window, count_padding=counted)
        )
        torch.testing.assert_close(y, functional.avg_pool2d(x, size, stride, pad, ceil, counted))


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        (Relu, {}, functional.relu),
        (Relu, {"ceiling": 6.0}, functional.relu6),
        (Activation, {"function": "sigmoid"}, functional.sigmoid),
        (Activation, {"function": "silu"}, functional.silu),
        (Activation, {"function": "hard_sigmoid"}, functional.hardsigmoid),
        (Activation, {"function": "hard_swish"}, functional.hardswish),
        (LeakyRelu, {"slope": 0.01}, functional.leaky_relu),
    ],
)
def test_activations(kind, settings, expected):
    x = np.concatenate([np.linspace(-20, 20, 4001), [-1000, 1000]]).astype(np.float32)
    y = kind(name="y", inputs=("x",), **settings).apply([x], [Graph((1, 1, 1)).tensors[IMAGE]])
    error = np.abs(y - expected(torch.from_numpy(x)).numpy())
    assert (error <= 1e-5 * np.maximum(1, np.abs(x))).all()


@pytest.mark.parametrize(("function", "form"), [("gelu", "none"), ("gelu_tanh", "tanh")])
def test_gelu_is_within_its_stated_error_everywhere(function, form):
    x = np.concatenate([np.linspace(-8, 8, 16001), [-1e9, 1e9]]).astype(np.float32)
    y = Activation(name="y", inputs=("x",), function=function).apply([x], [Graph((1, 1, 1)).tensors[IMAGE]])
    np.testing.assert_allclose(y, functional.gelu(torch.from_numpy(x), approximate=form), rtol=0, atol=2e-5)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-6, 3.0])
def test_layer_norm(epsilon):
    _, x, y = compute(lambda graph, x: graph.op(LayerNorm, x, epsilon=epsilon))
    expected = functional.layer_norm(x.movedim(1, -1), [6], eps=epsilon).movedim(-1, 1)
    torch.testing.assert_close(y, expected, rtol=0, atol=2e-6)


def test_upsampling():
    _, x, y = compute(lambda graph, x: graph.op(Upsample, x, factors=(2, 3)))
    assert torch.equal(y, functional.interpolate(x, scale_factor=(2, 3)))


def test_gating_and_concatenation():
    _, x, y = compute(lambda graph, x: graph.op(Multiply, graph.global_average(x), x))
    torch.testing.assert_close(y, x * x.mean((2, 3), keepdim=True))
    _, x, y = compute(lambda graph, x: graph.op(Concat, graph.op(Relu, x), graph.op(Add, x, x)))
    torch.testing.assert_close(y, torch.cat([x.relu(), 2 * x], 1))


def test_int8_arithmetic_by_hand():
    layer = Conv(
        name="layer",
        inputs=(IMAGE,),
        weights=np.array([2, -1], np.int8).reshape(1, 1, 2, 1),
        bias=np.array([1], np.int32),
        weight_scales=np.array([1], np.float32),
        padding=(0, 1, 0, 0),
        centre=(10,),
        encoding=Encoding("uint8", np.array([2], np.float32), np.array([20], np.uint8)),
    )
    head = Conv(
        name="head",
        inputs=("layer",),
        weights=np.ones((2, 1, 5, 1), np.int8),
        bias=np.zeros(2, np.int32),
        weight_scales=np.ones(2, np.float32),
    )
    model = Model(Preprocessing(1, 5, 1), ("a", "b"), (Stage((layer, head)),))
    values = run_ops(model, np.array([12, 12, 255, 0, 10], np.uint8).reshape(1, 1, 5, 1), model.ops)
    # The sums are −1, 3, −240, 501 and −19. Halved, plus 20: 19.5, 21.5, −100, 270.5 and 10.5.
    assert values["layer"].ravel().tolist() == [20, 22, 0, 255, 10]


def test_confidence_follows_softmax():
    logits = np.random.default_rng(0).normal(size=(500, 10)).astype(np.float32) * 5
    stage = Stage(with_exits().ops[:1], temperature=2.0)
    expected = torch.softmax(torch.from_numpy(logits) / 2, 1).max(1).values.numpy()
    np.testing.assert_allclose(stage.confidence(logits), expected, atol=0.005)


def test_each_image_stops_at_the_first_stage_that_is_sure():
    model = with_exits()
    pixels = random_pixels(model, 60)
    fast, medium = (
        model.stages[k].confidence(interpret(model, pixels, s)[0]) for k, s in enumerate(("fast", "medium"))
    )
    _, exits = interpret(model, pixels)
    assert exits.tolist() == np.where(fast >= np.float32(0.6), 0, np.where(medium >= 0.5, 1, 2)).tolist()
    assert set(exits) == {0, 1, 2}


@pytest.mark.parametrize(
    ("stages", "exits"), [(1, [0, 0, 0]), (2, [0, 1, 1]), (3, [0, 1, 2]), (5, [0, 2, 4])]
)
def test_speeds_name_exits(stages, exits):
    assert [exit_for(speed, stages) for speed in ("fast", "medium", "slow")] == exits


def test_costs_count_only_the_work_that_a_speed_does():
    model = with_exits()
    trunk = np.cumsum([120 * 9 * 3 * 8, 120 * 9 * 8 * 16, 120 * 9 * 16 * 24])
    heads = np.array([120 * 4 * width for width in (8, 16, 24)])
    assert costs.macs_by_exit(model, "slow") == {2: trunk[2] + heads[2]}
    assert costs.macs_by_exit(model, "auto") == dict(enumerate(trunk + np.cumsum(heads)))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Window((3, 3), padding=(3, 0, 0, 0)), "padding"),
        (lambda: Window((0, 1)), "size and stride"),
        (lambda: Threshold(float("nan")), "threshold"),
        (lambda: compute(lambda graph, x: graph.conv(x, 4, (10, 1))), "does not fit"),
        (lambda: compute(lambda graph, x: graph.op(Add, x, graph.conv(x, 6))), "one shape"),
        (lambda: compute(lambda graph, x: graph.op(Concat, x, graph.conv(x, 6))), "one height"),
        (
            lambda: compute(
                lambda graph, x: graph.op(Affine, x, gain=graph.normal(6) * np.inf, offset=graph.normal(6))
            ),
            "finite",
        ),
    ],
)
def test_broken_rules_are_named(build, cause):
    with pytest.raises(ModelError, match=cause):
        build()
