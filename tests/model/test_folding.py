from dataclasses import replace

import numpy as np
import pytest

from edgesift.model import Affine, MaxPool, Relu, Stage, Window
from edgesift.model.folding import folded
from edgesift.model.interpreter import interpret
from tests.graphs import Graph, random_float_model, random_pixels


def fold_and_compare(model):
    """The kinds of the folded ops, once the last stage's logits have proved unchanged."""
    ops, logits = folded(model.ops_for([len(model.stages) - 1]), [model.stages[-1].logits])
    assert logits == [ops[-1].name]
    pixels = random_pixels(model)
    before = interpret(model, pixels, "slow")[0]
    after = interpret(replace(model, stages=(Stage(tuple(ops)),)), pixels)[0]
    np.testing.assert_allclose(after, before, atol=1e-4 * np.abs(before).max())
    return [op.kind for op in ops]


def scaled(graph, source, gain, offset):
    gain, offset = (np.full(graph.shape(source)[2], each, np.float32) for each in (gain, offset))
    return graph.op(Affine, source, gain=gain, offset=offset)


@pytest.mark.parametrize("seed", range(40))
def test_random_models_keep_their_logits(seed):
    fold_and_compare(random_float_model(seed, resizing=False))


@pytest.mark.parametrize(
    ("gain", "kinds"),
    [(2, ["conv", "relu", "max_pool"]), (-2, ["conv", "max_pool", "affine", "relu"])],
)
def test_only_a_rising_scale_moves_before_pooling(gain, kinds):
    graph = Graph((8, 8, 3))
    pooled = graph.op(MaxPool, graph.conv(graph.normalised(), 4), window=Window((2, 2)))
    graph.dense(graph.op(Relu, scaled(graph, pooled, gain, 1)), 2)
    assert fold_and_compare(graph.model()) == ["affine", *kinds, "conv"]


@pytest.mark.parametrize(("offset", "pad", "stays"), [(1, 0, False), (0, 1, False), (1, 1, True)])
def test_an_offset_does_not_fold_across_padding(offset, pad, stays):
    graph = Graph((8, 8, 3))
    source = scaled(graph, graph.op(Relu, graph.conv(graph.normalised(), 4)), [1, 2, 3, 4], offset)
    graph.dense(graph.conv(source, 4, padding=(pad,) * 4, groups=2), 2)
    assert fold_and_compare(graph.model()).count("affine") == 1 + stays


def test_logits_that_a_later_stage_reads_stay_as_they_are():
    graph = Graph((4, 4, 3))
    first = graph.dense(graph.normalised(), 2)
    second = scaled(graph, first, 2, 1)
    ops, logits = folded(graph.ops, [first, second])
    assert [op.name for op in ops[1:]] == logits == [first, second]
