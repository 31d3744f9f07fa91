import contextlib
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from edgesift.errors import EdgesiftError, ModelError
from edgesift.exchange import onnx_in
from edgesift.exchange.onnx_in import from_onnx
from tests.exchange.networks import MEAN, STD, Net, names

BORDER = [0, 0, 1, 1] * 2


def refusal(path, classes=3, mean=MEAN, std=STD, **options):
    with pytest.raises(ModelError) as caught:
        from_onnx(path, names(classes), mean, std, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def plain(**options):
    net = Net(**options)
    net.head(net.Relu(net.conv()))
    return net


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (lambda net, x: net.Erf(x), "Erf node 'erf1': this op is not supported"),
        (lambda net, x: net.Mul(net.Mul(x, 0.5), net.Add(net.Erf(net.Div(x, 2.0)), 1.0)), "Erf node"),
        (lambda net, x: net.LayerNormalization(x, np.ones(8)), "channels of each position"),
        (lambda net, x: net.LayerNormalization(x, np.ones((4, 7, 8)), axis=1), "channels of each position"),
        (lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2], mode="linear"), "mode='linear'"),
        (lambda net, x: net.Resize(x, "", [1.0, 1, 1.5, 2]), "whole factors"),
        (lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2], nearest_mode="floor"), "repeat each pixel"),
        (lambda net, x: net.Softmax(x), "Softmax node 'softmax1': this op is not supported"),
        (lambda net, x: net.Add(x, net.RandomNormal(shape=[1])), "RandomNormal node"),
        (lambda net, x: net.DequantizeLinear(net.QuantizeLinear(x, 0.1), 0.1), "quantised already"),
        (lambda net, x: net.Pad(x, BORDER, mode="reflect"), "mode='reflect'"),
        (lambda net, x: net.Pad(x, BORDER, 1.0), "padded with 1.0"),
        (lambda net, x: net.Relu(net.Pad(x, BORDER)), "padding must lead straight into"),
        (lambda net, x: net.MaxPool(net.Pad(x, BORDER), kernel_shape=[2, 2]), "only after a ReLU"),
        (lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]), "dilations"),
        (lambda net, x: net.Transpose(x, perm=[0, 1, 3, 2]), "rearranged"),
        (lambda net, x: net.Concat(x, net.Relu(x), axis=2), "rearranged"),
        (lambda net, x: net.Slice(x, [1], [5], [2]), "a part of the picture"),
        (lambda net, x: net.Add(x, net.normal(8)), "only by channel"),
        (lambda net, x: net.Div(x, x), "input 1 must be a constant"),
        (lambda net, x: net.Div(x, 0.0), "finite"),
        (lambda net, x: net.ReduceMean(x, axes=[1]), "the height, the width or both"),
        (lambda net, x: net.Cast(x, to=TensorProto.INT32), "INT32"),
        (lambda net, x: net.batch_norm(x, training_mode=1), "training mode"),
        (lambda net, x: net.Reshape(x, [1, 5, 5, 5]), "cannot run on this input"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, layer, words):
    net = Net()
    net.head(layer(net, net.conv()))
    assert words in refusal(net.save(tmp_path))


def test_a_softmax_over_the_batch_is_not_dropped(tmp_path):
    net = Net()
    net.Softmax(net.head(net.conv()), axis=0)
    assert "two or more classes" in refusal(net.save(tmp_path))


def test_maps_are_no_classes(tmp_path):
    net = Net()
    net.conv(outputs=3)
    assert "one score for each class" in refusal(net.save(tmp_path))


@pytest.mark.parametrize(
    ("network", "options", "words"),
    [
        ({}, {"classes": 4}, "3 classes apart, but 4 are named"),
        ({}, {"size": 32}, "fixed at 10×9 px"),
        ({}, {"mean": None}, "--mean and --std"),
        ({}, {"mean": (123.7, 116.3, 103.5)}, "0 to 1 scale"),
        ({}, {"std": (0.2, 0, 0.2)}, "no std is 0"),
        ({}, {"std": (0.2, 0.3)}, "one number for each channel"),
        ({"shape": (1, 3, "H", "W")}, {}, "--size"),
        ({"shape": (1, 4, 9, 9)}, {}, "1 or 3 channels"),
        ({"opset": 9}, {}, "opset is 9"),
    ],
)
def test_settings_that_do_not_fit(tmp_path, network, options, words):
    assert words in refusal(plain(**network).save(tmp_path), **options)


def test_a_wrong_rewrite_is_caught_by_the_numerical_check(tmp_path, monkeypatch):
    def faulty(ops, logits):
        return [replace(op, ceiling=0.1) if op.kind == "relu" else op for op in ops], logits

    monkeypatch.setattr(onnx_in, "folded", faulty)
    assert "away from the graph's own" in refusal(plain().save(tmp_path))


def test_files_that_are_not_whole_networks(tmp_path):
    path = plain().save(tmp_path)
    for content in (b"", b"PK\x03\x04 a checkpoint", path.read_bytes()[:500]):
        path.write_bytes(content)
        assert "not an ONNX file" in refusal(path)
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "folder" in refusal(tmp_path)
    onnx.save(plain().proto(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "weights.bin").unlink()
    assert "weights.bin" in refusal(path)


def test_no_damage_gives_a_traceback(tmp_path):
    net = Net(("N", 3, 5, 5))
    x = net.AveragePool(net.conv(size=1, strides=[1, 1]), kernel_shape=[2, 2], pads=[1] * 4)
    x = net.ReduceMean(net.Clip(x, 0.0, 6.0), axes=[2, 3])
    net.Softmax(net.MatMul(net.Reshape(x, [1, -1]), net.normal(4, 3)), axis=1)
    path, random = net.save(tmp_path), np.random.default_rng(0)
    content, read = path.read_bytes(), 0
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        with contextlib.suppress(EdgesiftError):
            from_onnx(path, names(3), MEAN, STD)
            read += 1
    assert 0 < read < len(content) / 2
