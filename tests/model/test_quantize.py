from dataclasses import replace

import numpy as np
import pytest

from edgesift.errors import ModelError
from edgesift.model import IMAGE, Affine, Conv, Relu
from edgesift.model.interpreter import interpret
from edgesift.model.quantize import Quantizer, quantize
from edgesift.model.quantize.weights import patch_covariance, round_weights
from edgesift.model.saturation import RUN_LIMIT, run_peaks, spans
from tests.graphs import Graph, random_float_model, random_pixels


def error(model, other, pixels):
    """The change in the logits, as a share of their size."""
    expected, got = (interpret(each, pixels, "slow")[0] for each in (model, other))
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("seed", range(30))
def test_int8_stays_close_to_float_and_keeps_the_bound_on_runs(seed):
    model = random_float_model(seed)
    pixels = random_pixels(model, 32)
    int8 = quantize(model, pixels)
    assert error(model, int8, pixels) < 0.06
    layers = [op for op in int8.ops if isinstance(op, Conv) and not op.is_depthwise]
    assert all(
        op.weights.dtype == np.int8 and run_peaks(spans(op.weights)).max() <= RUN_LIMIT for op in layers
    )


def test_run_peaks_by_hand():
    weights = np.array([[[10, -20, 1, 2, 30, -5, 3, 4, 100]]])
    assert [run_peaks(weights, words)[0] for words in (1, 2, 4)] == [100, 100, 140]
    assert run_peaks(-weights[..., :8], 2)[0] == 40


def test_normalisation_folds_away_and_padding_stays_a_normalised_zero():
    """In a 1×1 image eight of the nine taps are padding. Black in their place would be two deviations off."""
    graph = Graph((1, 1, 3))
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    x = graph.op(Affine, IMAGE, gain=(1 / 255 / std).astype("f4"), offset=(-mean / std).astype("f4"))
    graph.conv(x, 10, padding=(1, 1, 1, 1))
    model = graph.model()
    pixels = random_pixels(model, 200)
    (layer,) = (int8 := quantize(model, pixels)).ops
    assert (layer.inputs, layer.centre) == ((IMAGE,), (124, 116, 104))
    assert error(model, int8, pixels) < 0.03


def test_the_first_layers_rounding_errors_cancel_on_smooth_images():
    graph = Graph((12, 12, 3))
    graph.conv(graph.normalised(), 32, (7, 7))
    layer = replace(graph.ops[-1], inputs=(IMAGE,))
    random = np.random.default_rng(0)
    pixels = (random.integers(240, size=(64, 1, 1, 1)) + random.integers(4, size=(64, 12, 12, 3))).astype(
        np.uint8
    )
    covariance = patch_covariance(layer, pixels)

    def noise(int8):
        errors = (int8.weights * int8.weight_scales[:, None, None, None] - layer.weights).reshape(32, -1)
        return np.trace(errors @ covariance @ errors.T)

    plain, careful = (round_weights(layer, np.zeros(3), each) for each in (None, covariance))
    assert noise(careful) < noise(plain) / 20
    assert run_peaks(spans(careful.weights)).max() <= RUN_LIMIT


def test_narrow_range_and_dead_channels_survive():
    graph = Graph((6, 6, 3))
    x = graph.conv(graph.normalised(), 8)
    loudness = np.array([1, 1, 1, 1, 0.01, 0.01, 1e-20, 0], np.float32)
    graph.ops[-1].weights[:] *= loudness[:, None, None, None]
    graph.ops[-1].bias[:6] *= loudness[:6]
    x = graph.conv(graph.op(Relu, x), 8, groups=8)
    graph.ops[-1].weights[4:6] *= 100
    graph.dense(x, 5)
    model = graph.model()
    pixels = random_pixels(model, 64)
    assert error(model, quantize(model, pixels), pixels) < 0.03


@pytest.mark.parametrize("seed", range(10))
def test_chosen_layers_stay_in_float(seed):
    model = random_float_model(seed)
    pixels = random_pixels(model, 16)
    quantizer, layers = Quantizer(model, pixels), [op.name for op in model.ops if isinstance(op, Conv)]
    mixed = quantizer.quantize(layers[::2])
    assert all(op.is_float for op in mixed.ops if op.name in layers[::2])
    assert error(model, mixed, pixels) < 0.04


def test_a_model_is_quantised_only_once():
    model = random_float_model(0)
    pixels = random_pixels(model)
    with pytest.raises(ModelError, match="only a float model"):
        quantize(quantize(model, pixels), pixels)
