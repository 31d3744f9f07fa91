"""Pruned layers: their meaning, their costs, their rounding and their place in the file."""

from dataclasses import replace

import numpy as np
import pytest

from edgesift.errors import ModelError
from edgesift.model import Affine, Conv, Relu, costs, load_model, save_model
from edgesift.model.folding import folded
from edgesift.model.interpreter import interpret, run_ops
from edgesift.model.quantize import quantize
from tests.graphs import Graph, pruned, random_float_model, random_int8_model, random_pixels
from tests.model.test_file import rewrite


def with_areas():
    graph = Graph((5, 6, 3))
    graph.conv(graph.op(Affine, graph.normalised(), gain=graph.normal(3), offset=graph.normal(3)), 4, (2, 3))
    layer = graph.ops[-1] = replace(graph.ops[-1], areas=graph.random.random((4, 4, 4, 3)) < 0.5)
    layer.weights[0, :, 1] = 0
    graph.dense(layer.name, 2)
    return graph.model(), layer


def test_a_pair_of_maps_adds_nothing_outside_its_area():
    model, layer = with_areas()
    values = run_ops(model, random_pixels(model), model.ops)
    inputs, expected, count = values[layer.inputs[0]], np.zeros_like(values[layer.name]) + layer.bias, 0
    for output, row, column, channel in np.argwhere(layer.areas):
        kernel = layer.weights[output, :, :, channel]
        expected[:, row, column, output] += (
            inputs[:, row : row + 2, column : column + 3, channel] * kernel
        ).sum((1, 2))
        count += np.count_nonzero(kernel)
    np.testing.assert_allclose(values[layer.name], expected, atol=1e-4)
    assert costs.macs(model, [layer]) == count


def test_an_offset_is_not_folded_into_masked_areas():
    model, _ = with_areas()
    scaled = replace(model.ops[1], inputs=("relu",))
    ops = [model.ops[0], Relu(name="relu", inputs=(model.ops[0].name,)), scaled, *model.ops[2:]]
    assert scaled.name in [op.name for op in folded(ops, [ops[-1].name])[0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"stride": (2, 1)}, "no stride"), ({"areas": np.ones((4, 4, 3, 3), bool)}, "areas must")],
)
def test_areas_that_do_not_fit_are_refused(change, message):
    model, layer = with_areas()
    ops = tuple(replace(op, **change) if op is layer else op for op in model.ops)
    with pytest.raises(ModelError, match=message):
        replace(model, stages=(replace(model.stages[0], ops=ops),))


@pytest.mark.parametrize("seed", range(6))
def test_rounding_leaves_pruned_weights_at_zero(seed):
    model = pruned(random_float_model(seed), seed)
    before = {op.name: op.weights for op in model.ops if isinstance(op, Conv)}
    for op in quantize(model, random_pixels(model, 64)).ops:
        assert not isinstance(op, Conv) or not op.weights[before[op.name] == 0].any()


@pytest.mark.parametrize("make", [random_float_model, random_int8_model])
@pytest.mark.parametrize("seed", range(4))
def test_a_pruned_model_round_trips(make, seed, tmp_path):
    model = pruned(make(seed), seed)
    save_model(model, tmp_path / "m.sift")
    pixels = random_pixels(model)
    np.testing.assert_array_equal(
        interpret(load_model(tmp_path / "m.sift"), pixels)[0], interpret(model, pixels)[0]
    )


def one_in_a_hundred(path, side=32):
    graph = Graph((side, side, 3))
    graph.dense(graph.normalised(), 40)
    graph.ops[-1].weights[graph.random.random(graph.ops[-1].weights.shape) > 0.01] = 0
    model = graph.model()
    save_model(model := quantize(model, random_pixels(model)), path)
    return model


@pytest.mark.parametrize(("side", "each"), [(32, 3), (150, 5)])
def test_the_file_holds_only_the_weights_that_are_not_zero(tmp_path, side, each):
    model = one_in_a_hundred(tmp_path / "m.sift", side)
    least = each * np.count_nonzero(model.ops[0].weights)
    assert least < costs.weight_bytes(model.ops) < (tmp_path / "m.sift").stat().st_size < least + 3000
    np.testing.assert_array_equal(load_model(tmp_path / "m.sift").ops[0].weights, model.ops[0].weights)


def test_a_layer_with_no_weights_left_is_saved_and_loaded(tmp_path):
    model = one_in_a_hundred(tmp_path / "m.sift")
    model.ops[0].weights[:] = 0
    save_model(model, tmp_path / "m.sift")
    assert not load_model(tmp_path / "m.sift").ops[0].weights.any()


@pytest.mark.parametrize(
    ("side", "part", "place", "value", "message"),
    [
        (32, "indices", -1, 3072, "sparse index is out of range"),
        (150, "indices", 0, -1, "sparse index is out of range"),
        (32, "indices", 1, 0, "must rise"),
        (32, "counts", 0, -1, "negative"),
        (32, "counts", 0, 2**31 - 1, "sparse indices must be"),
        (32, "shape", 1, 2**40, "over 2 GiB"),
        (32, "shape", 0, 41, "sparse counts must be"),
    ],
)
def test_a_bad_sparse_layer_is_refused_at_load(tmp_path, side, part, place, value, message):
    def change(header, arrays):
        weights = header["model"]["stages"][0]["ops"][0]["weights"]
        (weights["shape"] if part == "shape" else arrays[weights[part]])[place] = value

    one_in_a_hundred(tmp_path / "m.sift", side)
    rewrite(tmp_path / "m.sift", change)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / "m.sift")
