import edgesift
from edgesift.calibrate.mixed_precision import (
    QuantizationLoss,
    precision_of,
    quantizer_for,
    search_mixed_precision,
    with_precision,
)
from edgesift.model import Conv
from edgesift.runtime import evaluate
from tests.graphs import Graph, self_labelled, with_a_sensitive_layer


def accuracy(model, splits):
    return evaluate(edgesift.load(model), splits.test).accuracy


def test_auto_keeps_a_sensitive_layer_in_float():
    model, sensitive = with_a_sensitive_layer()
    splits = self_labelled(model)
    assert accuracy(with_precision(model, splits, "int8"), splits) < 0.9
    chosen = with_precision(model, splits, "auto")
    in_float = [op.name for op in chosen.ops if isinstance(op, Conv) and op.is_float]
    assert sensitive in in_float
    assert precision_of(chosen) == f"int8, with {len(in_float)} of 5 layers in float"
    assert accuracy(chosen, splits) >= 0.98


def test_auto_is_int8_where_that_loses_nothing():
    graph = Graph((4, 4, 3))
    graph.dense(graph.normalised(), 2)
    model = graph.model()
    assert precision_of(with_precision(model, self_labelled(model), "auto")) == "int8"
    assert with_precision(model, self_labelled(model), "float") is model


def test_layers_that_there_is_no_time_to_try_stay_in_float():
    model, _ = with_a_sensitive_layer()
    splits = self_labelled(model)
    assert (
        search_mixed_precision(quantizer_for(model, splits), QuantizationLoss(model, splits), deadline=0)
        is model
    )
