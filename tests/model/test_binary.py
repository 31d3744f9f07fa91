"""Binarize, integer thresholds and packed weights."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.errors import ModelError
from edgesift.model import IMAGE, Affine, Binarize, Conv, MaxPool, Relu, Window, costs, load_model, save_model
from edgesift.model.cascade import by_cost, in_class_order
from edgesift.model.folding import folded
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from tests.binary_graphs import LEVELS, random_binary_model, random_float_binary_model
from tests.graphs import Graph, random_pixels
from tests.model.test_file import rewrite


@pytest.mark.parametrize("levels", LEVELS)
def test_the_thresholds_give_the_sign_of_each_residual(levels):
    graph = Graph((1, 1, 1))
    graph.binarize(IMAGE, levels)
    op = graph.ops[-1]
    values = (np.arange(-300, 301, dtype=np.float32) / 2 * op.step)[:, None]
    expected = np.zeros_like(values)
    for level in levels:
        expected += np.where(values - expected >= 0, 1, -1) * level * op.step
    np.testing.assert_array_equal(op.apply([values], []), expected)


@pytest.mark.parametrize("seed", range(60))
def test_whole_numbers_give_exactly_the_float_models_logits(seed):
    model = random_float_binary_model(seed, with_int8=False)
    pixels = random_pixels(model, 12)
    whole = quantize(model, pixels[:2])
    assert all(op.is_binary and not op.is_float for op in whole.ops if isinstance(op, Conv))
    for speed in ("fast", "slow"):
        np.testing.assert_array_equal(interpret(whole, pixels, speed)[0], interpret(model, pixels, speed)[0])


def test_a_plain_network_keeps_only_sums_pooling_and_integer_thresholds():
    graph = Graph((6, 6, 1))
    gain, offset = np.array([2, -2, 0, 0, 1], "f4"), np.array([1, 1, 0, -1, -(2.0**40)], "f4")
    mean_between_pixels = graph.op(Affine, IMAGE, gain=np.ones(1, "f4"), offset=np.full(1, -127.5, "f4"))
    x = graph.op(Affine, graph.binary_conv(mean_between_pixels, 5), gain=gain, offset=offset)
    x = graph.op(MaxPool, graph.binarize(x, (3, 1)), window=Window((2, 2), (2, 2)))
    graph.binary_conv(x, 4, (2, 2))
    model = graph.model()
    ops, _ = folded(list(model.ops), [model.ops[-1].name])
    pixels = random_pixels(model, 400) // 64 + 126
    whole = quantize(replace(model, stages=(replace(model.stages[0], ops=tuple(ops)),)), pixels)
    assert [type(op) for op in whole.ops] == [Conv, MaxPool, Binarize, Conv]
    assert whole.ops[2].thresholds.dtype == np.int16
    np.testing.assert_array_equal(interpret(whole, pixels)[0], interpret(model, pixels)[0])


def test_a_sum_on_a_threshold_gives_plus_one_whatever_float32_makes_of_the_gain():
    graph = Graph((1, 1, 1))
    gain = np.abs(graph.normal(200)) * graph.random.choice([-1, 1], 200).astype("f4")
    x = graph.binary_conv(
        graph.op(Affine, IMAGE, gain=np.ones(1, "f4"), offset=np.zeros(1, "f4")), 200, (1, 1)
    )
    graph.ops[-1].weights[:] = 1
    graph.binarize(graph.op(Affine, x, gain=gain, offset=-77 * gain))
    model = graph.model()
    pixels = np.array([76, 77, 78], np.uint8).reshape(3, 1, 1, 1)
    logits, _ = interpret(quantize(model, pixels), pixels)
    np.testing.assert_array_equal(logits, [-np.sign(gain), np.ones(200), np.sign(gain)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": ()}, "1 to 3 levels, not 0"),
        ({"levels": (8, 4, 2, 1)}, "1 to 3 levels, not 4"),
        ({"levels": (1, 2)}, "sum of the later ones"),
        ({"levels": (1, 0)}, "at least 1"),
        ({"levels": (100, 28)}, "at most 127"),
        ({"step": 0.0}, "the step"),
        ({"thresholds": np.zeros((1, 3), "i2")}, "thresholds must be"),
        ({"thresholds": np.full((3, 3), np.nan, "f4")}, "finite"),
        ({"thresholds": -np.arange(9, dtype="i4").reshape(3, 3)}, "must not fall"),
    ],
)
def test_a_bad_binarize_is_refused_by_name(change, message):
    graph = Graph((1, 1, 3))
    name = graph.binarize(IMAGE, (2, 1))
    graph.ops[-1] = replace(graph.ops[-1], **change)
    with pytest.raises(ModelError, match=f"{name}.*{message}"):
        graph.model()


@pytest.mark.parametrize("seed", range(6))
def test_a_binary_model_round_trips(seed, tmp_path):
    model = random_binary_model(seed)
    save_model(model, tmp_path / "m.sift")
    pixels = random_pixels(model)
    np.testing.assert_array_equal(
        interpret(load_model(tmp_path / "m.sift"), pixels)[0], interpret(model, pixels)[0]
    )


def dense_model(binary):
    graph = Graph((8, 8, 3))
    layer, width = (graph.binary_conv, 1024) if binary else (graph.conv, 768)
    x = layer(graph.normalised(), width, (8, 8))
    x = layer(graph.binarize(x) if binary else graph.op(Relu, x), width, (1, 1))
    x = layer(graph.binarize(x) if binary else graph.op(Relu, x), 3, (1, 1))
    graph.op(Affine, x, gain=graph.normal(3), offset=graph.normal(3))
    model = graph.model()
    return quantize(model, random_pixels(model))


def test_a_weight_takes_one_bit_of_the_file(tmp_path):
    model, path = dense_model(binary=True), tmp_path / "m.sift"
    save_model(model, path)
    least = costs.macs(model, model.ops) / 8
    assert least < path.stat().st_size < 1.15 * least
    assert least < costs.weight_bytes(model.ops) < 1.15 * least


@pytest.mark.parametrize("shape", [[1024, 8, 8, 4], [2**40, 2**40, 1, 1], [1024, 192], [-1024, -8, 8, 3]])
def test_packed_weights_of_another_shape_are_refused(shape, tmp_path):
    save_model(dense_model(binary=True), tmp_path / "m.sift")
    rewrite(
        tmp_path / "m.sift",
        lambda header, _: header["model"]["stages"][0]["ops"][0]["weights"].update(shape=shape),
    )
    with pytest.raises(ModelError, match=r"shape"):
        load_model(tmp_path / "m.sift")


def test_a_binary_member_comes_before_an_int8_one_with_fewer_multiply_adds():
    members = {"int8": dense_model(binary=False), "binary": dense_model(binary=True)}
    assert costs.macs(members["binary"], members["binary"].ops) > costs.macs(
        members["int8"], members["int8"].ops
    )
    assert by_cost(members) == ["binary", "int8"]


def test_a_binary_members_classes_can_take_another_order():
    model = dense_model(binary=True)
    pixels = random_pixels(model)
    reordered = in_class_order(model, model.classes[::-1], "it")
    np.testing.assert_array_equal(interpret(reordered, pixels)[0], interpret(model, pixels)[0][:, ::-1])
