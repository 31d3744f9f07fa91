from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from edgesift.calibrate.mixed_precision import QuantizationLoss, quantizer_for, with_precision
from edgesift.images import LabelledImages
from edgesift.learn import Batches, Epochs
from edgesift.learn.methods.qat import FakeQuantModel, tune_int8
from edgesift.model import Relu
from edgesift.model.interpreter import interpret
from tests.graphs import (
    EXTENDED,
    Graph,
    random_int8_model,
    random_pixels,
    self_labelled,
    with_a_sensitive_layer,
)


@pytest.mark.parametrize("seed", [*range(20), *range(EXTENDED, EXTENDED + 5)])
def test_the_fake_quantised_model_computes_what_the_interpreter_does(seed):
    model = random_int8_model(seed)
    pixels = random_pixels(model)
    batches = Batches(
        LabelledImages.from_arrays(pixels, [0] * len(pixels), ["a"]), device=torch.device("cpu")
    )
    simulation = FakeQuantModel(model, batches)
    expected = interpret(model, pixels, "slow")[0]
    close = np.isclose(simulation(batches.inputs(pixels))[-1].detach(), expected, rtol=1e-5, atol=1e-6)
    # PyTorch adds in another order, which now and then rounds one value the other way.
    assert close.all(axis=1).sum() >= len(pixels) - 1
    np.testing.assert_array_equal(interpret(simulation.tuned(), pixels, "slow")[0], expected)


def test_tuning_wins_back_what_coarse_weights_lose():
    graph = Graph((4, 4, 3))
    graph.dense(graph.op(Relu, graph.conv(graph.normalised(), 16)), 4)
    model = graph.model()
    splits = self_labelled(model, 600)
    int8, fidelity = quantizer_for(model, splits).quantize(), QuantizationLoss(model, splits)
    for op in (int8.ops[0], int8.ops[-1]):
        op.weights[:] = op.weights // 8 * 8
    tuned = tune_int8(int8, model, Batches(splits.train, 32), Epochs(60))
    assert fidelity.loss(int8) > 0.01
    assert fidelity.loss(tuned) < fidelity.loss(int8) / 2


def test_tuning_is_tried_only_where_int8_loses_and_kept_only_if_it_helps():
    model, _ = with_a_sensitive_layer()
    splits = self_labelled(model)
    perfect = replace(model)
    assert with_precision(model, splits, "int8", tune=lambda int8: perfect) is perfect

    def spoil(int8):
        return replace(
            model,
            stages=(
                replace(
                    model.stages[0],
                    ops=(*model.ops[:-1], replace(model.ops[-1], weights=-model.ops[-1].weights)),
                ),
            ),
        )

    assert not with_precision(model, splits, "int8", tune=spoil).ops[-1].is_float
    graph = Graph((4, 4, 3))
    graph.dense(graph.normalised(), 2)
    easy = graph.model()
    with_precision(easy, self_labelled(easy), "auto", tune=partial(pytest.fail, "tuned without need"))
