import json
from itertools import product

import numpy as np
import onnx
import pytest

from edgesift.cli import run
from edgesift.errors import ModelError
from edgesift.exchange.onnx_in import from_onnx
from edgesift.exchange.onnx_out import to_onnx
from edgesift.model import Activation, AveragePool, MaxPool, Window, save_model
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import quantize
from tests.binary_graphs import random_float_binary_model
from tests.exchange.runtimes import on_onnxruntime, on_openvino
from tests.graphs import EXTENDED, Graph, pruned, random_float_model, random_int8_model, random_pixels

# Shares of the largest logit. In int8, a value that lies half way between two steps may round the other way.
FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-4, 1e-2


def assert_close(logits, expected, tolerance):
    np.testing.assert_allclose(logits, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check_runtimes(model, tolerance):
    network, pixels = to_onnx(model, len(model.stages) - 1), random_pixels(model)
    onnx.checker.check_model(network, full_check=True)
    for runtime in (on_onnxruntime, on_openvino):
        assert_close(
            runtime(network.SerializeToString(), pixels), interpret(model, pixels, "slow")[0], tolerance
        )


def round_trip(model, folder, *options):
    save_model(model, folder / "m.sift")
    assert (
        run(["export", str(folder / "m.sift"), "--to", "onnx", "-o", str(folder / "m.onnx"), *options]) == 0
    )
    return from_onnx(folder / "m.onnx", model.classes, None, None)


def check_round_trip(model, folder):
    pixels = random_pixels(model)
    again = round_trip(model, folder, "--float")
    assert again.preprocessing == model.preprocessing
    assert_close(interpret(again, pixels)[0], interpret(model, pixels, "slow")[0], FLOAT_TOLERANCE)


@pytest.mark.parametrize("seed", [*range(20), *range(EXTENDED, EXTENDED + 4)])
def test_random_float_models(tmp_path, seed):
    check_runtimes(random_float_model(seed), FLOAT_TOLERANCE)
    check_round_trip(random_float_model(seed, resizing=False), tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_random_binary_models(seed):
    model = random_float_binary_model(seed, with_int8=False)
    check_runtimes(quantize(model, random_pixels(model)), FLOAT_TOLERANCE)


@pytest.mark.parametrize("seed", range(4))
def test_random_pruned_models(seed):
    check_runtimes(pruned(random_float_model(seed), seed), FLOAT_TOLERANCE)
    check_runtimes(pruned(random_int8_model(seed), seed), INT8_TOLERANCE)


@pytest.mark.parametrize("seed", [*range(20), *range(EXTENDED, EXTENDED + 4)])
def test_random_int8_models(seed):
    check_runtimes(random_int8_model(seed), INT8_TOLERANCE)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(MaxPool, {}), (AveragePool, {"count_padding": True}), (AveragePool, {"count_padding": False})],
)
def test_pooling_with_an_overhang_and_with_a_last_window_dropped(tmp_path, kind, settings):
    for size, ceil in product(((2, 2), (3, 3), (2, 3)), (False, True)):
        graph = Graph((5, 6, 3))
        window = Window(size, (2, 2), (1, 1, 1, 1), ceil)
        graph.dense(graph.op(kind, graph.conv(graph.normalised(), 4, (1, 1)), window=window, **settings), 3)
        model = graph.model()
        check_runtimes(model, FLOAT_TOLERANCE)
        check_round_trip(model, tmp_path)


@pytest.mark.parametrize("function", ["silu", "hard_swish", "gelu", "gelu_tanh"])
def test_an_activation_that_dips_stays_after_its_pooling(function):
    graph = Graph((8, 8, 3))
    pooled = graph.op(MaxPool, graph.conv(graph.normalised(), 16), window=Window((2, 2), (2, 2)))
    graph.dense(graph.op(Activation, pooled, function=function), 3)
    check_runtimes(graph.model(), FLOAT_TOLERANCE)


@pytest.mark.parametrize("seed", range(8))
def test_an_int8_model_comes_back_only_as_float(tmp_path, seed):
    model, original = random_int8_model(seed, resizing=False), random_float_model(seed, resizing=False)
    pixels = random_pixels(model, 8, seed + 1)
    again = round_trip(model, tmp_path, "--float")
    assert_close(interpret(again, pixels)[0], interpret(original, pixels, "slow")[0], 0.05)
    with pytest.raises(ModelError, match="quantised already"):
        round_trip(model, tmp_path)


def test_the_speed_chooses_the_exit_and_the_file_names_its_classes(tmp_path):
    models = (random_float_model(seed, resizing=False) for seed in range(20))
    model = next(each for each in models if len(each.stages) > 1)
    pixels = random_pixels(model)
    again = round_trip(model, tmp_path, "--speed", "fast")
    assert_close(interpret(again, pixels)[0], interpret(model, pixels, "fast")[0], FLOAT_TOLERANCE)
    properties = {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert tuple(json.loads(properties["classes"])) == model.classes


def test_the_model_itself_is_not_overwritten(tmp_path):
    path = tmp_path / "m.sift"
    save_model(random_float_model(0), path)
    content = path.read_bytes()
    assert run(["export", str(path), "--to", "onnx", "-o", str(path)]) == 2
    assert path.read_bytes() == content
